"""A small taxonomy of uneven depth, in which the class Leuctra sp. is another's ancestor."""

import csv

BENTHIC = """\
order,family,genus,species,label
Plecoptera,Leuctridae,Leuctra,,Leuctra sp.
Plecoptera,Leuctridae,Leuctra,Leuctra nigra,Leuctra nigra
Plecoptera,Nemouridae,Nemoura,Nemoura cinerea,Nemoura cinerea
Ephemeroptera,Baetidae,Baetis,Baetis rhodani,Baetis rhodani
Ephemeroptera,Baetidae,Baetis,Baetis niger,Baetis niger
Ephemeroptera,Baetidae,Cloeon,Cloeon dipterum,Cloeon dipterum
Ephemeroptera,Caenidae,Caenis,Caenis horaria,Caenis horaria
Diptera,Simuliidae,,,Simuliidae
"""
CLASSES = ("Leuctra sp.", "Leuctra nigra", "Baetis rhodani", "Baetis niger", "Simuliidae")


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path
