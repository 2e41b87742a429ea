// The WebAssembly module, as an object whose methods throw its errors.

export const SIDE = 8;
export const CLASSES = 10;
const MESSAGE_BYTES = 512;

export async function loadNetwork(bytes) {
  const { exports } = (await WebAssembly.instantiate(bytes)).instance;
  // The views are made anew for each use, since growing the memory detaches them.
  const floats = () => new Float32Array(exports.memory.buffer, exports.exchange(), SIDE * SIDE + CLASSES);
  const checked = (result) => {
    if (!Number.isNaN(result)) return result;
    const message = new Uint8Array(exports.memory.buffer, exports.exchange() + floats().byteLength, MESSAGE_BYTES);
    throw new Error(new TextDecoder().decode(message).replaceAll("\0", "") || "the result is not a number");
  };
  return {
    start: (seed) => checked(exports.start(seed)),
    step: () => checked(exports.step()),
    accuracy: () => checked(exports.accuracy()),
    classify(pixels) {
      floats().set(pixels);
      checked(exports.classify());
      return [...floats().subarray(SIDE * SIDE)];
    },
  };
}
