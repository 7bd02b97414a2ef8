/* Preloaded, this has the runtime look for graphics cards in FOLDER instead of /sys/class/drm. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

static const char *moved(const char *path) {
  static const char CARDS[] = "/sys/class/drm";
  static __thread char result[PATH_MAX];
  if (strncmp(path, CARDS, strlen(CARDS)) != 0) return path;
  snprintf(result, sizeof result, "%s%s", FOLDER, path + strlen(CARDS));
  return result;
}

/* The C library's own function of this name. */
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int __xstat(int version, const char *path, void *status) {
  return ((int (*)(const char *, void *))dlsym(RTLD_NEXT, "stat"))(moved(path), status);
}

int openat(int folder, const char *path, int flags, int mode) {
  return REAL(openat)(folder, moved(path), flags, mode);
}

void *opendir(const char *path) { return REAL(opendir)(moved(path)); }
char *realpath(const char *path, char *result) { return REAL(realpath)(moved(path), result); }
FILE *fopen64(const char *path, const char *mode) { return REAL(fopen64)(moved(path), mode); }
