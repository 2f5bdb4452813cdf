"""Conversion of any source to a table of posts, in three stages: detect, parse and normalize.

Each stage takes frozen `ReadOptions` and returns its result with a `ReadReport`. A line imports
only from the lines below it:

    read_posts, label_files, id_lists, legacy_ids   entry points
    parsing                                         stage 2: files to a table
    detection                                       stage 1: a path to its candidate layouts
    normalize/                                      stage 3: a table to the posts schema
    datasets/                                       directory layouts of published data sets
    formats/                                        bytes to a table
    platforms/                                      API payloads and exports
    common/                                         options, reports, column and file names
"""
