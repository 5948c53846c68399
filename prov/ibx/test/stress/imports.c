// SPDX-License-Identifier: BSD-2-Clause
#include "imports.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../harness/pair.h"

static const struct link_map *find_plugin(void)
{
	static struct link_map *map;
	void *handle;

	if (map)
		return map;
	load_providers();
	handle = dlopen("libibx-fi.so", RTLD_NOW | RTLD_NOLOAD);
	check_that(handle && !dlinfo(handle, RTLD_DI_LINKMAP, &map), "the plug-in is not loaded");
	return map;
}

/* The loader has already made the addresses in the dynamic section absolute. */
static uintptr_t dynamic_value(int64_t tag)
{
	for (const Elf64_Dyn *entry = find_plugin()->l_ld; entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

static void **find_slot(const char *name, int64_t table_tag, int64_t size_tag)
{
	const Elf64_Rela *table = (const Elf64_Rela *)dynamic_value(table_tag);
	const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_value(DT_SYMTAB);
	const char *names = (const char *)dynamic_value(DT_STRTAB);

	check(symbols && names);
	for (size_t i = 0; table && i < dynamic_value(size_tag) / sizeof(*table); i++)
		if (!strcmp(names + symbols[ELF64_R_SYM(table[i].r_info)].st_name, name))
			return (void **)(find_plugin()->l_addr + table[i].r_offset);
	return NULL;
}

void *divert_import(const char *name, void *replacement)
{
	void **slot = find_slot(name, DT_JMPREL, DT_PLTRELSZ), *before;
	uintptr_t page = sysconf(_SC_PAGESIZE);

	/* With -fno-plt the slots are among the other relocations. */
	if (!slot && !(slot = find_slot(name, DT_RELA, DT_RELASZ)))
		return NULL;
	must(mprotect((void *)((uintptr_t)slot & -page), page, PROT_READ | PROT_WRITE));
	before = *slot;
	*slot = replacement;
	return before;
}
