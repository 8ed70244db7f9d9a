import pytest
from taxa import BENTHIC

from codend.engine import CodendError, open_bundle
from codend.engine.bundle.branching import forks
from codend.engine.bundle.taxonomy import read_taxonomy


def read(tmp_path, text):
    (tmp_path / "taxa.csv").write_text(text)
    return read_taxonomy(tmp_path / "taxa.csv")


def names(lineage):
    return [taxon.name for taxon in lineage]


def test_empty_ranks_are_skipped_and_labels_of_one_lineage_become_leaves(tmp_path):
    taxonomy = read(
        tmp_path, "label,Big group,middle,small\na,A,,x\nadult,A,B,\nlarva,A,B,NA\nq,,,\n"
    )
    assert taxonomy.ranks == ("big_group", "middle", "small", "label")
    assert {label: names(lineage) for label, lineage in taxonomy.lineages.items()} == {
        "a": ["A", "x"],
        "adult": ["A", "B", "adult"],
        "larva": ["A", "B", "larva"],
        "q": ["q"],
    }


def test_a_table_as_a_spreadsheet_saves_it_is_the_same_tree(benthic, tmp_path):
    saved = "\ufeffOur taxa;;;;\r\n\r\n" + BENTHIC.replace(",", " ; ").replace("order", "Order")
    assert read(tmp_path, saved).lineages == read_taxonomy(benthic).lineages


@pytest.mark.parametrize(
    "text",
    [
        "family,order,kind,label\nF,O,K,a\nG,P,K,b",
        "label,kind,family,order,Remarks\na,K,F,O,checked\nb,K,G,P,checked",
    ],
)
def test_linnaean_ranks_come_in_any_order(tmp_path, text):
    taxonomy = read(tmp_path, text)
    assert taxonomy.ranks == ("kind", "order", "family")
    assert names(taxonomy.lineages["b"]) == ["K", "P", "G"]


def test_a_class_below_an_order_stays_there(tmp_path):
    assert read(tmp_path, "label,order,class\na,O,A\nb,O,B").ranks == ("order", "class")


def test_an_answer_may_be_any_taxon_however_it_is_typed(benthic):
    found = read_taxonomy(benthic).find(["baetis SP.", "Baetis_niger", "Baetidae", "", "NA"], "")
    assert [names(one)[-1:] for one in found] == [
        ["Baetis"],
        ["Baetis niger"],
        ["Baetidae"],
        [],
        [],
    ]


def test_a_name_at_two_ranks_must_say_which(tmp_path):
    taxonomy = read(tmp_path, "order,genus,species,label\nX,A,a,1\nY,X,x,2\n")
    with pytest.raises(CodendError, match=r"X \(order\) or X \(genus\)"):
        taxonomy.find(["X"], "the answers")
    every = list(taxonomy.heights)
    assert taxonomy.find(map(taxonomy.name, every), "") == every


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Diptera,Baetidae,,,Odd", "family Baetidae two parents, Ephemeroptera and Diptera"),
        ("Diptera,Tipulidae,,,simuliidae", "repeats the label simuliidae"),
        ("Diptera,Tipulidae,,,", "no label in the row of Diptera, Tipulidae"),
    ],
)
def test_a_fault_is_named(tmp_path, row, message):
    with pytest.raises(CodendError, match=message):
        read(tmp_path, BENTHIC + row)


def test_a_missing_class_is_named(benthic):
    with pytest.raises(CodendError, match="lacks Gammarus, of the model"):
        read_taxonomy(benthic).classes(["Simuliidae", "Gammarus"], "the model")


def test_only_a_taxon_with_several_ways_on_forks(benthic):
    found = forks(list(read_taxonomy(benthic).lineages.values()))
    assert {"/".join(names(taxon)[-1:]): groups.tolist() for taxon, groups in found.items()} == {
        "": [0, 0, 0, 1, 1, 1, 1, 2],
        "Plecoptera": [0, 0, 1, -1, -1, -1, -1, -1],
        "Leuctra": [0, 1, -1, -1, -1, -1, -1, -1],
        "Ephemeroptera": [-1, -1, -1, 0, 0, 0, 1, -1],
        "Baetidae": [-1, -1, -1, 0, 0, 1, -1, -1],
        "Baetis": [-1, -1, -1, 0, 1, -1, -1, -1],
    }


def test_the_built_in_model_carries_a_model_labelled_taxonomy():
    bundle, taxonomy = open_bundle(), read_taxonomy("zoolake")
    assert sorted(taxonomy.lineages) == sorted(bundle.classes)
    assert "reference/taxonomy.csv" in bundle.manifest.files
    assert "Model-labelled" in taxonomy.path.read_text().splitlines()[0]
    lifeless = [k for k, lineage in taxonomy.lineages.items() if lineage[0].name == "non-organism"]
    assert lifeless == ["copepod_skins", "daphnia_skins", "dirt"]


def test_a_real_benthic_table(data):
    taxonomy = read_taxonomy(data / "benthic/taxonomy.csv")
    assert len(set(taxonomy.lineages.values())) == 136
    assert taxonomy.lineages["Cloeon simile"][:-1] == taxonomy.lineages["Cloeon"]
    assert len(taxonomy.lineages["Sphaerium"]) == 5  # it has no family
