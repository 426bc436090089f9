import zipfile

import numpy as np
import pytest

from fopro_jax.formats.disk_rows import DiskRows, save_archive

ARRAY = np.random.default_rng(0).normal(size=(5000, 6)).astype(np.float16)


@pytest.mark.parametrize(
    "chosen",
    [7, slice(3, 9000), slice(0, 0), slice(None, None, 7), [4, 5, 6, 0, 0, 1], [], ARRAY[:, 0] > 0],
)
def test_rows_are_those_of_the_array(tmp_path, chosen):
    collected = DiskRows.collect(np.array_split(ARRAY, 3), 6, np.float16)
    save_archive(tmp_path / "ours.npz", {"before": np.arange(3), "rows": collected})
    np.savez(tmp_path / "numpys.npz", before=np.arange(3), rows=ARRAY)
    stored = [DiskRows.from_archive(tmp_path / name, "rows") for name in ("ours.npz", "numpys.npz")]
    with np.load(tmp_path / "ours.npz") as arrays:
        for rows in (collected, *stored, arrays["rows"]):
            np.testing.assert_array_equal(rows[chosen], ARRAY[chosen], strict=True)


@pytest.mark.parametrize("array", [ARRAY.T, ARRAY.astype(object)])
def test_what_is_no_plain_matrix_is_refused(tmp_path, array):
    np.savez(tmp_path / "a.npz", rows=array)
    with pytest.raises(ValueError, match=r"(?i)plain array|object"):
        DiskRows.from_archive(tmp_path / "a.npz", "rows")


def test_no_row_is_made_up_and_the_rows_outlive_their_file(tmp_path):
    np.savez(tmp_path / "a.npz", rows=ARRAY)
    rows = DiskRows.from_archive(tmp_path / "a.npz", "rows")
    with pytest.raises(IndexError):
        rows[5000]
    (tmp_path / "a.npz").write_bytes(b"")
    np.testing.assert_array_equal(rows[:], ARRAY)


def test_a_flipped_bit_is_noticed(tmp_path):
    np.savez(tmp_path / "a.npz", rows=ARRAY)
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "a.npz").write_bytes(data)
    with pytest.raises(zipfile.BadZipFile):
        DiskRows.from_archive(tmp_path / "a.npz", "rows")
