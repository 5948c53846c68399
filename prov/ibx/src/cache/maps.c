// SPDX-License-Identifier: BSD-2-Clause
#include "cache/maps.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

/* Linux 6.11's PROCMAP_QUERY. The kernel that runs may be newer than the headers. */
struct query {
	uint64_t size, query_flags, address;
	uint64_t start, end, flags, page_size, offset, inode;
	uint32_t device_major, device_minor;
	uint64_t names[3];
};

#define QUERY _IOWR('f', 17, struct query)

enum { READABLE = 0x01, WRITABLE = 0x02, SHARED = 0x08, COVERING_OR_NEXT = 0x10 };

/* Returns false if the kernel takes no such question. */
static bool ask(int fd, struct ibx_range range, ibx_mapping_visitor *visit, void *arg)
{
	struct ibx_mapping mapping;

	do {
		struct query query = { sizeof(query), COVERING_OR_NEXT, .address = range.start };

		if (ioctl(fd, QUERY, &query))
			return errno != ENOTTY;
		mapping = (struct ibx_mapping){
			{ query.start, query.end },
			!(query.flags & SHARED || query.inode || query.device_major ||
			  query.device_minor),
			query.flags & READABLE,
			query.flags & WRITABLE,
		};
		range.start = query.end;
	} while (mapping.range.start < range.end && visit(&mapping, arg) &&
		 range.start < range.end);
	return true;
}

/* A line is "start-end rwxp offset major:minor inode name". */
static bool parse(const char *line, struct ibx_mapping *mapping)
{
	unsigned int major, minor;
	uint64_t inode;
	char access[4];

	if (sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %4c %*x %x:%x %" SCNu64, &mapping->range.start,
		   &mapping->range.end, access, &major, &minor, &inode) != 6)
		return false;
	mapping->anonymous = access[3] == 'p' && !(inode || major || minor);
	mapping->readable = access[0] == 'r';
	mapping->writable = access[1] == 'w';
	return true;
}

/* The kernel prints only what is read, and the heap and the newest mappings come first. */
static void scan(FILE *file, struct ibx_range range, ibx_mapping_visitor *visit, void *arg)
{
	struct ibx_mapping mapping;
	char *line = NULL;
	size_t room = 0;

	while (getline(&line, &room, file) > 0 && parse(line, &mapping) &&
	       mapping.range.start < range.end)
		if (mapping.range.end > range.start && !visit(&mapping, arg))
			break;
	free(line);
}

void ibx_maps_visit(struct ibx_range range, ibx_mapping_visitor *visit, void *arg)
{
	FILE *file = fopen("/proc/self/maps", "re");

	if (!file)
		return;
	if (!ask(fileno(file), range, visit, arg))
		scan(file, range, visit, arg);
	fclose(file);
}

struct runs {
	struct ibx_range within, current, longest;
	bool writable;
};

static bool extend_run(const struct ibx_mapping *mapping, void *arg)
{
	struct runs *runs = arg;
	struct ibx_range part = ibx_range_overlap(mapping->range, runs->within);

	if (!(runs->writable ? mapping->writable : mapping->readable))
		return true;
	runs->current =
		part.start == runs->current.end ? ibx_range_span(runs->current, part) : part;
	if (runs->current.end - runs->current.start > runs->longest.end - runs->longest.start)
		runs->longest = runs->current;
	return true;
}

struct ibx_range ibx_maps_longest_run(struct ibx_range range, bool writable)
{
	struct ibx_range none = { range.start, range.start };
	struct runs runs = { range, none, none, writable };

	ibx_maps_visit(range, extend_run, &runs);
	return runs.longest;
}
