// `fs.constants`. These values never reach the operating system, so Linux's are used on every platform.

/** Maps `names` to consecutive powers of two from `first`. @param {string} names @param {number} [first] */
const createBitFlags = (names, first = 1) =>
  Object.fromEntries(names.split(' ').map((name, i) => [name, first << i]));

/** @type {Readonly<Record<string, number>>} */
export const constants = {
  F_OK: 0,
  ...createBitFlags('X_OK W_OK R_OK'),
  O_RDONLY: 0,
  ...createBitFlags('O_WRONLY O_RDWR'),
  ...createBitFlags('O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_DSYNC', 0o100),
  O_DIRECT: 0o40000,
  ...createBitFlags('O_DIRECTORY O_NOFOLLOW O_NOATIME', 0o200000),
  O_SYNC: 0o4010000,
  S_IFMT: 0o170000,
  ...createBitFlags('S_IFIFO S_IFCHR S_IFDIR S_IFREG', 0o10000),
  S_IFBLK: 0o60000,
  S_IFLNK: 0o120000,
  S_IFSOCK: 0o140000,
  ...createBitFlags('S_IXOTH S_IWOTH S_IROTH S_IXGRP S_IWGRP S_IRGRP S_IXUSR S_IWUSR S_IRUSR'),
  S_IRWXO: 0o7,
  S_IRWXG: 0o70,
  S_IRWXU: 0o700,
  ...createBitFlags('COPYFILE_EXCL COPYFILE_FICLONE COPYFILE_FICLONE_FORCE'),
};
