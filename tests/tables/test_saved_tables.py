import pandas as pd

from mmsa_utils import compare, tables


def test_save_escapes_markup_in_every_format(tmp_path):
    tables.save(pd.DataFrame({"a_b": ["=5% & <b>|x", r"[1] \input{x}"]}), tmp_path / "table")
    latex = (tmp_path / "table.tex").read_text()
    assert r"=5\% \& \textless{}b\textgreater{}\textbar{}x \\" in latex
    assert r"{[}1{]} \textbackslash{}input\{x\}" in latex
    assert r"\<b\>\|x" in (tmp_path / "table.md").read_text()
    assert "'=5%" in (tmp_path / "table.csv").read_text()


def test_paper_scores_are_attributed_in_caption(sample_store):
    results = compare(sample_store, "clip_image+roberta", recipe="paper(epochs=1)", folds=3)
    table = tables.multimodal(results, paper_numbers=True)
    paper_scores = table.set_index("Features")["Paper: accuracy / F1"]
    assert paper_scores["CLIP image + RoBERTa"] == "77.5 / 71.0"
    assert "their 1,000 disaster tweets" in table.attrs["caption"]
