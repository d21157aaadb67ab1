"""What SegBot and AMRNN share. Internal: the supported names are those that the two model packages export."""
