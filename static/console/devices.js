/** @import { Admin, DeviceReport } from "../sdk/tidings.js" */
import { everyItem } from "../sdk/tidings.js";

/**
 * A user's devices by id, as far as they can be read.
 * @param {Admin} admin
 * @param {string} user
 */
export async function devicesOf(admin, user) {
  /** @type {Map<string, DeviceReport>} */
  const reports = new Map();
  try {
    for await (const report of everyItem((paging) => admin.listDevices(user, paging))) {
      reports.set(report.device, report);
    }
  } catch {
    // They only add detail, and a screen is worth having without it.
  }
  return reports;
}
