"""Remarks come from a manifest's notes and from ptxas's report."""


def test_remarks_have_places_and_come_once(edited):
    def annotate(manifest):
        for variant in manifest["variants"]:
            variant["launches"][0] |= {
                "place": "f.py:3:1",
                "remarks": [{"place": "f.py:5:9", "message": "no TMA"}],
            }
        messages = ["(C7510) serialised in the function 'scale_add'", "(C7510) in the function 'other'"]
        manifest["ptxas"] |= {"kernels": {"scale_add": {"spill_bytes": 8}}, "messages": messages}

    first, spill, serialised = edited(annotate).remarks
    assert first == "f.py:5:9: remark: no TMA"
    assert spill.startswith("f.py:3:1: remark: this kernel spills 8 bytes")
    assert serialised == "f.py:3:1: remark: ptxas: (C7510) serialised in the function 'scale_add'"


def test_the_fallback_has_none(edited):
    def annotate(manifest):
        manifest["variants"][1]["name"] = "general"
        manifest["variants"][1]["launches"][0]["remarks"] = [{"place": "", "message": "no TMA"}]

    assert edited(annotate).remarks == []
