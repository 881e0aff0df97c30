"""Why is it fast? What a network is given, and an engine for each kind of device."""
