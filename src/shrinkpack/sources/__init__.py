"""What is there: from a folder, an archive, a table or arrays to an inventory of samples."""
