"""Each module here translates one library's transforms into batched ones, and never imports that library."""
