"""From a paid order to shipped goods, and the scan that lets no paid order be forgotten."""
