import pandas as pd

from mmsa_utils.tables.export import format_latex

EXPECTED_LATEX = r"""\begin{table}
\centering
\caption{The ``a\_b'' recipe, 95\% \textbackslash{}input\{x\}}
\small
\begin{tabular}{lr}
\toprule
A \& B & \#1 \\
\midrule
{[}1{]} \textless{}b\textgreater{} \$x\$ & 1.0 $\pm$ 0.5 \\
{*} two lines & 2.0 (1.0--3.0) \\
\bottomrule
\end{tabular}
\end{table}
"""


def test_format_latex_escapes_cells_headers_and_caption():
    columns = {"A & B": ["[1] <b> $x$", "* two\nlines"], "#1": ["1.0 ± 0.5", "2.0 (1.0–3.0)"]}
    table = pd.DataFrame(columns, index=[0, 0])  # pd.concat produces such an index.
    table.attrs["caption"] = r"The “a_b” recipe, 95% \input{x}"
    assert format_latex(table) == EXPECTED_LATEX


def test_wide_table_spans_page_and_wraps_first_column():
    latex = format_latex(pd.DataFrame({"Features": ["a" * 120], "Score": [0.123456789]}))
    assert latex.startswith(r"\begin{table*}")
    assert r"\begin{tabular}{p{0.25\linewidth}r}" in latex
    assert r"0.123456789 \\" in latex
