/** @param {BlobPart} bytes */
export function gunzip(bytes) {
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

/** @param {string} base64 */
export function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place += 1) bytes[place] = text.charCodeAt(place);
  return bytes;
}

/** @param {string} text JSON, as `packed` in `hlo_lab/report/assets.py` leaves it. */
export function unpack(text) {
  return gunzip(bytesOf(text)).json();
}
