//! The switch behind each Ethernet port, from lldpd.
