// Small pictures and sounds, made on the spot.

/** A PNG, or whatever `type` says, as the browser encodes it. */
export async function drawPicture(page, width, height, type = "image/png") {
  const bytes = await page.evaluate(
    async ([width, height, type]) => {
      const canvas = new OffscreenCanvas(width, height);
      Object.assign(canvas.getContext("2d"), { fillStyle: "#35558a" }).fillRect(0, 0, width, height);
      return [...new Uint8Array(await (await canvas.convertToBlob({ type })).arrayBuffer())];
    },
    [width, height, type],
  );
  return new Blob([Uint8Array.from(bytes)], { type });
}

/** 51° 28′ 38″, as three EXIF fractions. */
export const LATITUDE = Buffer.from("00000033000000010000001c000000010000002600000001", "hex");

export function withLocation(jpeg) {
  // A TIFF header, a directory that points to the GPS directory at 26, and that one, which points to the value at 44.
  const tiff = ["4d4d002a00000008", "000188250004000000010000001a00000000", "000100020005000000030000002c00000000"];
  const segment = Buffer.concat([Buffer.from(`ffe10000457869660000${tiff.join("")}`, "hex"), LATITUDE]);
  segment.writeUInt16BE(segment.length - 2, 2);
  return new Blob([jpeg.slice(0, 2), segment, jpeg.slice(2)], { type: jpeg.type });
}

/** One pixel that turns from red to blue and back. */
export function animatedGif() {
  const header = "474946383961" + "01000100800000" + "ff00000000ff";
  const loop = `21ff0b${Buffer.from("NETSCAPE2.0").toString("hex")}0301000000`;
  const frame = (pixel) => `21f904000a0000002c0000000001000100000202${pixel}0100`;
  return new Blob([Buffer.from(`${header}${loop}${frame("44")}${frame("4c")}3b`, "hex")], { type: "image/gif" });
}

/** Silence as WAV. Browsers go by the bytes, so `type` may be any. */
export function silence(type, seconds = 0.1) {
  const wav = Buffer.alloc(44 + 8000 * seconds, 128);
  wav.write("RIFF");
  wav.writeUInt32LE(wav.length - 8, 4);
  wav.write("WAVEfmt ", 8);
  // PCM, one channel, 8,000 samples a second of 8 bits.
  wav.write("1000000001000100401f0000401f000001000800", 16, "hex");
  wav.write("data", 36);
  wav.writeUInt32LE(wav.length - 44, 40);
  return new Blob([wav], { type });
}
