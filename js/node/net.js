// The part of `node:net` that opens no socket.

const OCTET = /^(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)$/;

/** @param {unknown} input */
function isIPv4(input) {
  const octets = `${input}`.split('.', 5);
  return octets.length === 4 && octets.every((octet) => OCTET.test(octet));
}

/** @param {unknown} input */
function isIPv6(input) {
  const address = /^([\da-f:.]{2,45})(?:%[\da-z.:-]+)?$/i.exec(`${input}`)?.[1];
  return address !== undefined && URL.canParse(`http://[${address}]`);
}

/** @param {unknown} input */
function isIP(input) {
  if (isIPv4(input)) return 4;
  return isIPv6(input) ? 6 : 0;
}

export default { isIP, isIPv4, isIPv6 };
