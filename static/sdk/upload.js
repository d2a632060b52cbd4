// Sending a file's bytes.

/** @import { NativeFile, UploadOptions } from "./types.js" */
import { onAbort } from "./abort.js";
import { failure } from "./errors.js";
import { isReactNative, requireGlobals, unsupported } from "./platform.js";

/** @typedef {{file: Blob | NativeFile, onProgress: UploadOptions["onProgress"]}} Upload */

/**
 * @param {string} url
 * @param {{method: string, headers: Record<string, string>, signal: AbortSignal}} init
 * @param {Upload} upload
 * @returns {Promise<Response>}
 */
export async function sendFile(url, init, { file, onProgress }) {
  if (!file || (Object.getPrototypeOf(file) === Object.prototype && !("uri" in file && file.uri))) {
    throw failure("invalid_request", "a file is a Blob or, on React Native, an object with a uri");
  }
  const request = { ...init, headers: { ...init.headers, "content-type": typeOf(file) } };
  if (isNative(file)) {
    // Elsewhere, the text "[object Object]" would be uploaded.
    if (!isReactNative()) throw unsupported("way to read a file by its uri");
    requireGlobals("XMLHttpRequest");
    // Only the uri, since React Native would send a picker's `base64` field in its place.
    return sendWithXhr(url, request, { uri: file.uri }, onProgress);
  }
  if (onProgress && globalThis.XMLHttpRequest) return sendWithXhr(url, request, file, onProgress);
  return fetch(url, { ...request, body: file });
}

/**
 * @param {Blob | NativeFile} file
 * @returns {file is NativeFile}
 */
function isNative(file) {
  return typeof (/** @type {NativeFile} */ (file).uri) === "string";
}

/** @param {{type?: string | null, mimeType?: string | null}} file In some pickers, `type` is only "image" or "video". */
function typeOf({ type, mimeType }) {
  return [mimeType, type].find((one) => one?.includes("/")) ?? "application/octet-stream";
}

/**
 * `fetch` reports no progress, and React Native's takes no uri.
 * @param {string} url
 * @param {{method: string, headers: Record<string, string>, signal: AbortSignal}} init
 * @param {any} body
 * @param {Upload["onProgress"]} onProgress
 */
async function sendWithXhr(url, { method, headers, signal }, body, onProgress) {
  const xhr = new XMLHttpRequest();
  await new Promise((resolve, reject) => {
    xhr.open(method, url);
    for (const [name, value] of Object.entries(headers)) xhr.setRequestHeader(name, value);
    if (onProgress) xhr.upload.onprogress = ({ loaded, total }) => onProgress(loaded, total);
    xhr.onload = resolve;
    // React Native gives the cause as the response, and it may be that the file cannot be read.
    xhr.onerror = () => reject(failure("network", `the upload failed: ${xhr.responseText || "no answer came"}`));
    xhr.ontimeout = xhr.onerror;
    xhr.onabort = () => reject(failure("network", "the upload was cut short"));
    xhr.send(body);
    onAbort(signal, () => xhr.abort());
  });
  const answered = new Headers();
  for (const [, name = "", value = ""] of xhr.getAllResponseHeaders().matchAll(/^([^:\r\n]+): (.*)/gm)) {
    answered.append(name, value);
  }
  return new Response(xhr.responseText || null, { status: xhr.status, headers: answered });
}
