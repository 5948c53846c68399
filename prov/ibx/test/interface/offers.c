// SPDX-License-Identifier: BSD-2-Clause
/* What fi_getinfo() offers can be had, whatever the driver's arithmetic. */
#include "../harness/operation.h"

static struct fi_info *look_for(enum fi_ep_type type, size_t size)
{
	struct fi_info *hints, *found = NULL;

	endpoint_type = type;
	hints = make_hints((struct options){ .caps = FI_MSG, .tx_size = size, .rx_size = size });
	fi_getinfo(API_VERSION, test_address(), NULL, FI_SOURCE, hints, &found);
	fi_freeinfo(hints);
	return found;
}

TEST_EACH_TYPE(offers, have_offsets_only_if_the_device_honours_an_iova)
{
	struct fi_info *hints = make_hints((struct options){ .offsets = true }), *found = NULL;

	check_eq(fi_getinfo(API_VERSION, test_address(), NULL, FI_SOURCE, hints, &found),
		 device_has_offsets() ? 0 : -FI_ENODATA);
	fi_freeinfo(hints);
	fi_freeinfo(found);
}

TEST(offers, of_every_type_and_size_can_be_enabled)
{
	static const enum fi_ep_type types[] = { FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM };
	int opened = 0;

	FOR_EACH(type, types) {
		for (size_t size = 64; size <= 16384; size *= 2) {
			struct fi_info *info = look_for(*type, size - 3);

			if (!info)
				break;
			situation("type %d, size %zu", *type, size - 3);
			open_side_from(&near, info, (struct options){ .caps = FI_MSG });
			open_endpoint(&near, NULL);
			must(fi_enable(near.ep));
			opened++;
		}
	}
	check(opened > 9);
}
