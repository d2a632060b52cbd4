// The client library of Tidings, for browsers and Node. Start at `Tidings`.

export { Account } from "./account.js";
export { Admin } from "./admin.js";
export * from "./admin-types.js";
export { Api, everyItem } from "./api.js";
export { Tidings } from "./client.js";
export * from "./community-types.js";
export { forgetUser } from "./device.js";
export { TidingsError } from "./errors.js";
export { isExpiredBy } from "./expiry.js";
export * from "./import-types.js";
export { subjectOf } from "./tokens.js";
export * from "./types.js";
