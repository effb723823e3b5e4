import growdet
from growdet.disk_cache import DiskCache


def test_the_cache_is_listed_and_cleared(tmp_path, monkeypatch, cli):
    monkeypatch.setenv("GROWDET_CACHE", str(tmp_path))
    (notes := tmp_path / "notes.txt").write_text("mine")
    DiskCache("features").put("photo", bytes(3000))
    (features,) = (section for section in growdet.cache() if section.bytes)
    code, out, _ = cli("cache")
    assert code == 0 and f"features: 3.0 kB in {tmp_path / 'features'}" in out and features.holds in out
    assert cli("cache", "--clear")[:2] == (0, "Freed 3.0 kB\n")
    assert not any(section.bytes for section in growdet.cache()) and notes.exists()
