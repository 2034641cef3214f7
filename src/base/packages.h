/* Shared libraries that come in Python's packages, where the loader does not look. Thread-safe. */
#pragma once

/* Says where the packages are, as PYTHONPATH would. Until then, they are taken to be those of the
 * virtual environment that holds the program. */
void fus_set_package_folders(const char *folders);
/* The handle of the first library that loads, of those that match a pattern within one of the
 * folders; or NULL. */
void *fus_open_from_packages(const char *pattern);
