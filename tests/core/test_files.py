"""`hardwon.File`, and files in a run's input."""

import pytest

from hardwon import File, UsageError, limits
from hardwon.client.inputs import build_input
from hardwon.core import ids
from hardwon.core.files import read_files
from hardwon.core.inputs import read_input
from hardwon.util.pdf import count_pages
from support.files import PDF, PNG, long_pdf, png


@pytest.mark.parametrize(
    ("data", "media_type"),
    [
        (PNG, "image/png"),
        (b"\xff\xd8\xff\xe1", "image/jpeg"),
        (b"GIF89a", "image/gif"),
        (b"RIFF\n\0\0\0WEBPVP8 ", "image/webp"),
        (PDF, "application/pdf"),
        (b"\xef\xbb\xbf\r\n" + PDF, "application/pdf"),
    ],
)
def test_the_content_decides_the_type(tmp_path, data, media_type):
    (path := tmp_path / "März scan.txt").write_bytes(data)
    assert File(path) == File(data=data, media_type="text/html", name="März scan.txt")
    assert File(data=data, name=path.relative_to(tmp_path)) == File(path)
    assert (File(str(path)).media_type, File(path).data) == (media_type, data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "cannot be read: No such file"),
        (b"", "is empty"),
        (b"<svg xmlns='http://www.w3.org/2000/svg'/>", "does not hold a PNG"),
        (b"<html>%PDF-1.7</html>", "does not hold a PNG"),
        (b"RIFF\0\0\0\0WAVE", "does not hold a PNG"),
    ],
)
def test_a_file_that_cannot_be_sent_is_refused_by_name(tmp_path, data, message):
    if data is not None:
        (tmp_path / "scan.png").write_bytes(data)
    with pytest.raises(UsageError, match=f"scan.png' {message}"):
        File(tmp_path / "scan.png")


def test_limits_stop_the_reading(tmp_path):
    with (tmp_path / "huge.pdf").open("wb") as huge:
        huge.truncate(10**11)
    with pytest.raises(UsageError, match="over the limit of 50,000,000 bytes"):
        File(tmp_path / "huge.pdf")
    (tmp_path / "a.png").write_bytes(PNG)
    with pytest.raises(UsageError, match="over 100 files"):
        read_files([str(tmp_path / "a.png")] * 101 + ["never read"])
    half = File(data=PNG + bytes(limits.FILE_BYTES // 2))
    with pytest.raises(UsageError, match="50,000,000 bytes in all"):
        build_input("Read", {"files": [half, half]})


def test_a_name_is_one_printable_line():
    assert File(data=PNG, name="a\n\x1b[2J\ud800.png").name == "a \\x1b[2J\ufffd.png"
    assert File(data=PNG).name == "file.png"


@pytest.mark.parametrize("file", ["scan.png", {"path": "scan.png"}])
def test_an_input_cannot_name_a_path(tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scan.png").write_bytes(PNG)
    with pytest.raises(UsageError, match="it is not a File"):
        read_input({"request": "Read", "files": [file]})


def test_the_digest_covers_names_and_bytes_and_is_unchanged_without_files():
    def digest(*files):
        return build_input("Read", {"files": files}).digest()

    assert digest() == ids.digest('{"chain": "agent", "request": "Read", "scope": "default"}')
    assert digest(png("a")) == digest(png("a"))
    others = [digest(), digest(png("a")), digest(File(data=PNG, name="a")), digest(File(data=PNG, name="b"))]
    assert len(set(others)) == len(others)


def test_a_pdf_whose_pages_cannot_be_counted_has_one(capfd):
    whole = long_pdf(7).data
    assert count_pages(whole) == count_pages(b"\xef\xbb\xbf" + whole) == 7
    assert [count_pages(data) for data in (PDF, whole[:200], long_pdf(7, "secret").data)] == [1, 1, 1]
    assert capfd.readouterr().err == ""
