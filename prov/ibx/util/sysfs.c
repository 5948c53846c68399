// SPDX-License-Identifier: BSD-2-Clause
#include "sysfs.h"

#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The file's first line. */
__attribute__((format(printf, 2, 3))) static bool read_line(char line[SYSFS_TEXT],
							    const char *format, ...)
{
	char path[PATH_MAX];
	va_list arguments;
	FILE *file;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	*line = '\0';
	file = fopen(path, "re");
	if (!file)
		return false;
	if (fgets(line, SYSFS_TEXT, file))
		line[strcspn(line, "\n")] = '\0';
	fclose(file);
	return *line;
}

/* Of the folders that match, the name of the first in which the file has that content. */
static bool find_folder(const char *pattern, const char *file, const char *content, char *name,
			size_t size)
{
	char line[SYSFS_TEXT];
	bool found = false;
	glob_t folders;

	if (glob(pattern, 0, NULL, &folders))
		return false;
	for (char **folder = folders.gl_pathv; *folder && !found; folder++) {
		found = read_line(line, "%s/%s", *folder, file) && !strcmp(line, content);
		if (found)
			snprintf(name, size, "%s", basename(*folder));
	}
	globfree(&folders);
	return found;
}

int sysfs_numa_node(const char *device)
{
	char line[SYSFS_TEXT];

	return read_line(line, SYSFS_DEVICES "/%s/device/numa_node", device) ? atoi(line) : -1;
}

bool sysfs_device_file(const char *device, char name[SYSFS_TEXT])
{
	return find_folder(SYSFS_DEVICES "_verbs/uverbs*", "ibdev", device, name, SYSFS_TEXT);
}

/* RoCE names it beside the port's first GID. IPoIB's and iWARP's share the PCI function. */
bool sysfs_interface(const char *device, int port, char name[IF_NAMESIZE])
{
	char line[SYSFS_TEXT], pattern[PATH_MAX];

	if (read_line(line, SYSFS_DEVICES "/%s/ports/%d/gid_attrs/ndevs/0", device, port)) {
		snprintf(name, IF_NAMESIZE, "%.*s", IF_NAMESIZE - 1, line);
		return true;
	}
	snprintf(pattern, sizeof(pattern), SYSFS_DEVICES "/%s/device/net/*", device);
	snprintf(line, sizeof(line), "%d", port - 1);
	return find_folder(pattern, "dev_port", line, name, IF_NAMESIZE);
}

bool sysfs_interface_is_up(const char *interface)
{
	char line[SYSFS_TEXT];

	return read_line(line, "/sys/class/net/%s/flags", interface) &&
	       strtoul(line, NULL, 16) & IFF_UP;
}

bool sysfs_interface_has_carrier(const char *interface)
{
	char line[SYSFS_TEXT];

	return read_line(line, "/sys/class/net/%s/carrier", interface) && *line == '1';
}
