// SPDX-License-Identifier: BSD-2-Clause
/* Keys as bytes, which fi_mr(3) allows for any region. */
#include "../harness/operation.h"

TEST_EACH_TYPE(raw_key, with_its_base_address_reaches_the_region)
{
	for (int offsets = 0; offsets < 2; offsets++) {
		struct region mapped = { 0 };
		uint8_t raw[16];
		size_t size = 0;

		connect_pair((struct options){ .offsets = offsets && device_has_offsets() });
		check_eq(fi_mr_raw_attr(far.memory->mr, &mapped.address, NULL, &size, 0),
			 -FI_ETOOSMALL);
		check_eq(size, far.info->domain_attr->mr_key_size);
		size = sizeof(raw);
		must(fi_mr_raw_attr(far.memory->mr, &mapped.address, raw, &size, 0));
		check_eq(size, far.info->domain_attr->mr_key_size);
		check_eq(fi_mr_map_raw(near.domain, mapped.address, raw, 3, &mapped.key, 0),
			 -FI_EINVAL);
		check_eq(fi_mr_map_raw(near.domain, mapped.address, raw, size, &mapped.key, 1),
			 -FI_EBADFLAGS);
		must(fi_mr_map_raw(near.domain, mapped.address, raw, size, &mapped.key, 0));
		fill(near.memory->bytes, WINDOW, 1);
		post(&near, WRITEMSG, WINDOW, .remote_region = &mapped,
		     .flags = FI_DELIVERY_COMPLETE);
		expect_done(near.tx, 0);
		expect_filled(far.memory->bytes, WINDOW, 1);
		must(fi_mr_unmap_key(near.domain, mapped.key));
	}
}
