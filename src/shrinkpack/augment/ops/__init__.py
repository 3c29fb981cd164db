"""Each transform here draws its parameters on the CPU, and applies them with torch on any device."""
