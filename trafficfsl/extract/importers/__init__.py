"""Turns the tables of other tools, and published data sets, into flow tables.

An importer is a row here, and the module of that name beside this file. The module has
`read(data_set)`, which yields pieces, and `LEAST_PACKETS`: the length to which the format lets a
series grow, even if no flow of the input is that long.
"""

FORMATS = {
    "sequences": "Parquet, CSV or JSON Lines with the lists sizes and directions",
    "nfstream": "NFStream's CSV, made with splt_analysis and accounting_mode=3",
    "ppi": "CESNET's data sets, and ipfixprobe's CSV with the pstats plugin",
    "traces": "website fingerprinting's .npz",
    "mirage": "MIRAGE-2019: its archive, a folder, or one JSON file",
    "appclassnet": "a folder of AppClassNet's .npy files",
}
