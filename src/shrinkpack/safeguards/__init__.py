"""These checks keep `pack`, `shrink` and `export` from writing a wrong result or losing a right one."""
