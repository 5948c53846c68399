// SPDX-License-Identifier: BSD-2-Clause
#include "qualify.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../report.h"
#include "../timing.h"
#include "../warnings.h"
#include "examiner.h"
#include "fabric_link.h"
#include "host.h"
#include "keeper.h"
#include "peer.h"
#include "settings.h"
#include "sizes.h"
#include "supervisor.h"
#include "verbs/interface.h"
#include "waiting.h"

static const struct qualify_options *options;

/* The plug-in names them itself. */
static void ignore_wrong_setting(const char *variable, const char *complaint)
{
}

/* On one host the node is never opened, so the checks run even where RDM does not. */
static bool find_own_address(struct node *node, union ibx_address *own)
{
	if (options->host)
		return node_did(node, node_open(node, options->host, options->port, 0) &&
					      node_name(node, own));
	return node_did(node, node_discover(node, NULL, NULL, 0)) &&
	       TRY(ibx_address_set, own, node->info->src_addr, node->info->src_addrlen);
}

/* No attribute has it: an inject may be larger, and is then copied. */
static uint32_t inline_size_of(const char *device)
{
	struct ibx_interface *all = NULL;
	int count = ibx_interfaces_scan(&all);
	uint32_t size = 0;

	for (int i = 0; i < count; i++)
		if (!strcmp(all[i].device->name, device))
			size = all[i].device->max_inline;
	free(all);
	return size;
}

static bool find_limits(struct link_plan *plan)
{
	struct fi_info *info;

	if (!TRY(fabric_find, &plan->host, FI_EP_MSG, FI_MSG, &info))
		return false;
	plan->inline_size = inline_size_of(info->domain_attr->name);
	sizes_set_mtu(info->nic ? info->nic->link_attr->mtu : 0);
	fi_freeinfo(info);
	return true;
}

static bool open_host(struct node *node, struct link_plan *plan)
{
	json_t *entry = examiner_begin("start/open");
	bool found;

	if (!options->host && !keeper_start()) {
		examiner_end(entry, false);
		return false;
	}
	warnings_catch();
	ibx_settings_load(ignore_wrong_setting);
	found = find_own_address(node, &plan->host);
	report_set("local", host_describe(found ? node->info : NULL, &plan->host));
	found = found && find_limits(plan);
	examiner_end(entry, found);
	return found;
}

static bool reach_listener(struct node *node)
{
	json_t *entry = examiner_begin("start/connect"), *host = NULL;
	union ibx_address listener;
	bool reached =
		TRY(ibx_address_set, &listener, node->info->dest_addr, node->info->dest_addrlen) &&
		peer_use_listener(node, &listener, &host);

	if (host)
		report_set("peer", host);
	examiner_end(entry, reached);
	return reached;
}

static void examine(void)
{
	struct node node = { .timeout = options->timeout };
	struct link_plan plan = { 0 };

	if (open_host(&node, &plan) && (!options->host || reach_listener(&node)))
		examiner_run(plan, options->only);
	supervisor_save_report();
	peer_leave();
	node_close(&node);
	keeper_stop();
}

/* The check that was running has no error yet. */
static void note_sudden_end(void)
{
	json_t *all = json_object_get(report_get(), "checks");
	json_t *last = json_array_get(all, json_array_size(all) - 1);

	if (strcmp(string_at(last, "result"), "failed") != 0 || json_object_get(last, "error")) {
		last = json_pack("{ss}", "id", all ? "finish/close" : "start/open");
		report_append("checks", last);
	}
	examiner_end(last, false);
}

static bool judge(void)
{
	json_t *entry;
	size_t i;

	json_array_foreach(json_object_get(report_get(), "checks"), i, entry)
		if (!strcmp(string_at(entry, "result"), "failed") ||
		    !strcmp(string_at(entry, "result"), "skipped"))
			return false;
	return true;
}

bool qualify(const struct qualify_options *chosen)
{
	double began = now_us();

	options = chosen;
	wait_limit = options->timeout;
	report_set("only", options->only ? text("%s", options->only) : json_null());
	if (!supervise(examine))
		note_sudden_end();
	if (isatty(STDERR_FILENO))
		fputs("\033[K", stderr);
	report_set("seconds", json_real((now_us() - began) / 1e6));
	return judge();
}
