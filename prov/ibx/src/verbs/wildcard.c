// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/wildcard.h"

#include "log.h"
#include "verbs/interface.h"

bool ibx_wildcard_listens(const struct ibx_connection *listener)
{
	union ibx_address name;

	if (!listener->id)
		return false;
	name = ibx_connection_name(listener);
	return ibx_address_is_wildcard(&name);
}

bool ibx_wildcard_admits(const struct ibx_connection *listener, struct rdma_cm_id *request)
{
	const struct ibx_connection connection = { .id = request };
	union ibx_address ours = ibx_connection_name(&connection);
	union ibx_address theirs = ibx_connection_peer(&connection);
	enum ibx_obstacle obstacle;

	if (!ibx_wildcard_listens(listener))
		return true;
	if (!ibx_port_is_chosen(ibv_get_device_name(request->verbs->device), request->port_num))
		obstacle = IBX_DEVICE_EXCLUDED;
	else if (!ibx_address_is_chosen(&ours))
		obstacle = IBX_INTERFACE_EXCLUDED;
	else
		return true;
	ibx_warn(EP_CTRL, "refusing %s: it came to %s, and %s", ibx_address_text(&theirs),
		 ibx_address_text(&ours), ibx_obstacle_text(obstacle));
	return false;
}
