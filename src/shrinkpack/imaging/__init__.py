"""This part turns the bytes of a file into pixels of the size, colours and range asked for. It never imports torch."""
