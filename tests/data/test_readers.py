from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbandits as jb


def read(text, reader=jb.read_arms, **options):
    Path("table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return reader("table.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "item,clicks,impressions\nred,30,1200\nblue,5,500\n",
        "\ufeffITEM;Clicks;Impressions\r\nred;30;1.200\r\nblue;5;500\r\n;;\r\n",
        'Campaign 7, March\n\nImpressions, Ad ,Clicks,CTR\n"1,200",red,30,3%\n\n500,blue,5,1%\n"1,700",Total,35,\n',
        "sep=;\n# a note\nname;successes;failures\nred;30.0;1 170\nblue;5.0;495\n",
        ",arm,rate\n0,red,0.025\n1,blue,1e-2\n",
        "arm\tclick-through rate\nred\t2,5 %\nblue\t1 %\n",
        "arm|CTR (%)\nred|2.5\narm|CTR (%)\nblue|1\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    arms = read(text)
    assert arms.names == ("red", "blue")
    np.testing.assert_allclose(arms.means, [0.025, 0.01])


@pytest.mark.parametrize(
    "header",
    [
        "book,1,2,3",
        "Ratings in 2024\n\ntitle,1 star,2 stars,3 stars",
        "x,ratings_1,ratings_2,ratings_3",
        "x,1 (poor),2,3 (great)",
    ],
)
def test_counts_by_rating(header):
    arms = read(f"{header}\nDune,1,0,3\nEmma,2,2,0\n")
    assert arms.means.tolist() == [2.5, 1.5]
    assert arms.names[1] == "Emma"
    assert (arms.low, arms.high) == (1, 3)


def test_columns_can_be_named():
    text = "who,bought,clicks,seen,bad,good\nA,1,5,10,3,1\nB,2,5,10,0,4\n"
    assert read(text, successes="Bought", trials="seen").means.tolist() == [0.1, 0.2]
    assert read(text, ratings={"bad": -1, "good": 1}).means.tolist() == [-0.5, 1]
    assert read("arm,rate\né,0.5\n".encode("cp1252"), encoding="cp1252").names == ("é",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arm,rate\na,0.5\nb,45\n", "Line 3.*outside 0 to 1"),
        ("arm,rate\na,0.5\nb,\n", "Line 3 has nothing under 'rate'"),
        ("arm,rate\na,0.5\nAverage,0.5\n", "Line 3.*summary row"),
        ("arm,clicks,views\na,1,9\nTotal: Recall,2,9\n", "Line 3.*summary row"),
        ("arm,rate\na,0,5\n", "Line 2 has more cells"),
        ("arm;clicks;views\na;1.000;2.000\n", "may have decimals or thousands"),
        ("arm,clicks,views\na,7,5\n", "more successes than trials"),
        ("arm,clicks,views\na,0,0\n", "no observations"),
        ("arm,clicks,conversions,views\na,7,5,9\n", "name one with successes="),
        ("red,47,12245\nblue,8,3574\n", "No header was recognised"),
        ("arm,x,y\nred,1,2\nblue,8,9\n", "No header was recognised"),
        ("arm,rate\n", "no rows"),
        ("book,poor,2,3,4\na,5,1,2,3\n", "'poor' may hold one more rating"),
        ("arm,clicks,views\na,30,1000\nb,10,500\nGesamt,40,1500\n", "Line 4.*is the sum"),
        ("arm,clicks,views (thousands)\na,3,10\n", "other units"),
        ("arm,clicks,views\na,10,200.000\n", "decimals or thousands"),
        ("", "No header"),
        ("arm,rate\né,0.5\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_doubtful_table_gets_a_message_that_names_the_cause(text, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(text)


@pytest.mark.parametrize(
    "text",
    ["a,b\n0.5,1\n0,0.25\n", "Rewards by day\n\nDate;a;b;\n1.3.24;0,5;1;\n2.3.24;0;0,25;\n", ",a,b\n0,.5,1\n1,0,25%\n"],
)
def test_rewards_by_round(text):
    table = read(text, jb.read_rewards)
    assert (table.names, table.table.tolist()) == (("a", "b"), [[0.5, 1], [0, 0.25]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5,1\n0,1\n", "add a header"),
        ("a,b,Gesamt\n" + "1,0,1\n0,0.5,0.5\n" * 4, "'Gesamt' does not"),
        ("a,b\n%,%\n0,1\n", "Line 2.*units"),
        ("nr,a,b\n1,0,1\n2,0,1\n3,1,1\n", "'nr' does not look like an arm"),
        ("user_id,a,b\n7,0,1\n3,0,1\n", "user_id"),
        ("n,a,b\n5,1,0\n2,0,1\n,1,1\n", "Line 4"),
        ("a,b\n1,\n0,1\n1,1\n", "Line 2 has nothing"),
    ],
)
def test_doubtful_rewards_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        read(text, jb.read_rewards)


def test_an_arm_may_share_its_name_with_a_column_of_rounds():
    assert read("R,S,T\n0,1,0.5\n1,0,0.75\n", jb.read_rewards).names == ("R", "S", "T")


ADS = pd.DataFrame({"ad": ["red", "NA"], "clicks": [30, 5], "impressions": [1200, 500]})
WRITERS = {
    "t.csv.gz": pd.DataFrame.to_csv,
    "t.zip": pd.DataFrame.to_csv,
    "t.XLSX": lambda frame, path: frame.to_excel(Path(path), engine="openpyxl", startrow=2, startcol=1),
    "t.parquet": pd.DataFrame.to_parquet,
}


@pytest.mark.parametrize("file", [*WRITERS, None])
def test_every_reader_takes_every_format(file):
    if file == "t.parquet":
        pytest.importorskip("pyarrow")

    def saved(frame):
        if file:
            WRITERS[file](frame, file)
        return file or frame

    for frame in (ADS, ADS.set_index("ad")):
        arms = jb.read_arms(saved(frame))
        assert (arms.names, arms.means.tolist()) == (("red", "NA"), [0.025, 0.01])
    days = pd.DataFrame({"a": [1.234, 0.5], "b": [True, False]}, pd.to_datetime(["2024-03-02", "2024-03-01"]))
    for frame in (days, days.set_axis([7, 3]), days.rename_axis("date").reset_index()):
        table = jb.read_rewards(saved(frame))
        assert (table.names, table.table.tolist()) == (("a", "b"), [[1.234, 1], [0.5, 0]])
    arms = jb.read_log(saved(pd.DataFrame({"arm": [10, 2, 10], "reward": [1.125, 3, 2]})))
    assert (arms.names, arms.means.tolist()) == (("2", "10"), [3, 1.5625])


def test_a_workbook_in_doubt_asks():
    with pd.ExcelWriter("book.xlsx") as book:
        ADS.to_excel(book, sheet_name="March")
        pd.DataFrame({"ad": ["a", "b"], "CTR (%)": [0.5, 0.25]}).to_excel(book, sheet_name="April")
    with pytest.raises(ValueError, match=r"March.*April.*sheet="):
        jb.read_arms("book.xlsx")
    with pytest.raises(ValueError, match="percent=False"):
        jb.read_arms("book.xlsx", sheet="April")
    assert jb.read_arms("book.xlsx", sheet="April", percent=False).means.tolist() == [0.5, 0.25]
    assert jb.read_arms("book.xlsx", sheet=1, percent=True).means.tolist() == [0.005, 0.0025]


def test_a_cut_off_archive_is_named():
    ADS.to_csv("t.csv.gz")
    Path("t.csv.gz").write_bytes(Path("t.csv.gz").read_bytes()[:-12])
    with pytest.raises(ValueError, match=r"t\.csv\.gz is cut off"):
        jb.read_arms("t.csv.gz")
    ADS.to_csv("t.csv.gz", compression=None)
    with pytest.raises(ValueError, match=r"t\.csv\.gz .* not what its suffix says"):
        jb.read_arms("t.csv.gz")


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        ("userId", [70, 31, 55]),
        ("Unnamed: 0", [2, 0, 1]),
        ("index", [1, 0, 1]),
        ("", [2, 0, 1]),
        ("time", [0.1, 0.25, 0.7]),
        ("t", [0.1, 0.25, 0.7]),
        ("day", [1, 1, 0]),
        ("date", [20240303, 20240302, 20240229]),
        ("date", ["2024-03-03", "2024-03-03", "2024-02-29"]),
        ("Kunde", [70, 31, 55]),
        ("Datum", ["1.3.24", "2.3.24", "3.3.24"]),
        ("Zeit", np.sqrt(np.arange(9)) / 3),
    ],
)
def test_a_column_that_labels_rows_is_never_an_arm(header, labels):
    text = f"{header},a,b\n" + "".join(f"{label},{i % 2},{i // 2 % 2}\n" for i, label in enumerate(labels))
    try:
        outcome = read(text, jb.read_rewards).names
    except ValueError as error:
        outcome = str(error)
    assert outcome == ("a", "b") or (repr(header) in outcome and "arms=" in outcome)
    assert read(text, jb.read_rewards, arms=["a", "b"]).arms == 2


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",0,1\n0,TRUE,FALSE\n1,0.5,true\n", ("0", "1")),
        ("day,101,102\n1,1,0\n2,0.5,1\n", ("101", "102")),
        ("a,note,b\n1,rain,0\n0.5,,1\n", ("a", "b")),
        ("Account,Acme\nRows,2\n\nday,yes,no\n1,1,0\n2,0.5,1\n", ("yes", "no")),
        ("a,a\n1,0\n0.5,1\n", ("a", "a #2")),
        ("day,a,\n1,1,0\n2,0.5,1\nTotal,1.5,1\n", ("a", "arm 1")),
    ],
)
def test_any_header_names_the_arms(text, names):
    table = read(text, jb.read_rewards)
    assert (table.names, table.table.tolist()) == (names, [[1, 0], [0.5, 1]])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("test,headline,clicks,impressions\nt1,red,3,100\nt1,blue,5,100\n", ("red", "blue")),
        ("arm,rate\na,0.03\na,0.05\n", ("a", "a #2")),
        ("arm,p\n,0.03\n007,0.05\n", ("arm 0", "007")),
        ("# by hand, in March\narm,rate\n#1,0.03\n# left out: c, d\n#2,0.05\n", ("#1", "#2")),
    ],
)
def test_names_are_only_labels(text, names):
    arms = read(text)
    assert (arms.names, arms.means.tolist()) == (names, [0.03, 0.05])


@pytest.mark.parametrize(
    ("text", "question", "answer", "means"),
    [
        (
            "variant,users,converted,p\nA,1000,30,1\nB,1000,45,0.08\n",
            "p-values.*successes= and trials=",
            {"successes": "converted", "trials": "users"},
            [0.03, 0.045],
        ),
        ("arm,P(best)\na,0.5\n", "rate=", {"rate": "P(best)"}, [0.5]),
        ("n,arm,wins\n1,a,0\n2,b,1\n3,c,3\n", "trials=", {"trials": "n"}, [0, 0.5, 1]),
        ("arm,n,p\na,10,0.5\n", "rate='p'", {"rate": "p"}, [0.5]),
        ("arm,clicks,views\na,,10\nb,1,10\n", "missing=0", {"missing": 0}, [0, 0.1]),
        ("arm,clicks,views\na,n/a,10\nb,1,10\nc,0,0\n", 'missing="skip"', {"missing": "skip"}, [0.1]),
        ("arm,rate\na,45\n", "percent=True", {"percent": True}, [0.45]),
        ("arm,rate\nAll,0.5\nSome,0.25\n", "every_row=True", {"every_row": True}, [0.5, 0.25]),
        (",0,1\na,3,1\n", "ratings=", {"ratings": {0: 0, 1: 1}}, [0.25]),
        ("ad,clicks,views\na,1,1\nb,0,1\na,0,1\n", "read_log", {"every_row": True}, [1, 0, 0]),
        ("ad,rate\na,1\nb,0\na,0\n", "read_log", {"every_row": True}, [1, 0, 0]),
        ("day,ad,ctr\n1,a,.5\n1,b,.1\n2,a,.3\n2,b,.2\n", "read_log", {"every_row": True}, [0.5, 0.1, 0.3, 0.2]),
    ],
)
def test_a_question_names_the_argument_that_settles_it(text, question, answer, means):
    with pytest.raises(ValueError, match=question):
        read(text)
    assert read(text, **answer).means.tolist() == means


def test_a_series_holds_rates():
    arms = jb.read_arms(pd.Series({101: 0.5, 7: 0.25}))
    assert (arms.names, arms.means.tolist()) == (("101", "7"), [0.5, 0.25])
