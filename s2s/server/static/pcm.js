// Sound on the wire: 16-bit samples at 24 kHz, as base64.

export const WIRE_RATE = 24_000;

export function encode(samples) {
  const integers = Int16Array.from(samples, (sample) =>
    Math.round(Math.max(-1, Math.min(1, sample)) * 32767),
  );
  return btoa(String.fromCharCode(...new Uint8Array(integers.buffer)));
}

export function decode(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return Float32Array.from(new Int16Array(bytes.buffer), (sample) => sample / 32768);
}
