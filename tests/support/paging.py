"""Asking the review page's server what a browser would."""


def grid(client, queue="any", **query):
    answer = client.get("/api/grid", query_string={"queue": queue, **query})
    assert answer.status_code == 200, answer.json
    return answer.json


def walk(client, size=7, **query):
    """The tiles of each taxon in a queue, grid by grid."""
    found = {}
    for taxon in grid(client, **query)["taxa"]:
        tiles, cursor = [], -1
        while (page := grid(client, **query, taxon=taxon["name"], after=cursor, size=size))[
            "tiles"
        ]:
            tiles, cursor = tiles + page["tiles"], page["cursor"]
        assert len(tiles) == taxon["left"]
        found[taxon["name"]] = tiles
    return found


def ids_in(client, **query):
    found = walk(client, **query).items()
    return {taxon: [tile["id"] for tile in tiles] for taxon, tiles in found if tiles}


def give(client, ids, label):
    return client.post("/api/labels", json={"labels": [{"id": id, "label": label} for id in ids]})
