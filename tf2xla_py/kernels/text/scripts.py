"""The writing system of a code point."""

import functools

import numpy as np

from tf2xla_py.registry import Static, register_op

# The codes of ISO 15924, in the order of ICU's numbers for them.
_CODES = """Zyyy Zinh Arab Armn Beng Bopo Cher Copt Cyrl Dsrt Deva Ethi Geor Goth Grek Gujr Guru Hani
    Hang Hebr Hira Knda Kana Khmr Laoo Latn Mlym Mong Mymr Ogam Ital Orya Runr Sinh Syrc Taml Telu Thaa
    Thai Tibt Cans Yiii Tglg Hano Buhd Tagb Brai Cprt Limb Linb Osma Shaw Tale Ugar Hrkt Bugi Glag Khar
    Sylo Talu Tfng Xpeo Bali Batk Blis Brah Cham Cirt Cyrs Egyd Egyh Egyp Geok Hans Hant Hmng Hung Inds
    Java Kali Latf Latg Lepc Lina Mand Maya Mero Nkoo Orkh Perm Phag Phnx Plrd Roro Sara Syre Syrj Syrn
    Teng Vaii Visp Xsux Zxxx Zzzz Cari Jpan Lana Lyci Lydi Olck Rjng Saur Sgnw Sund Moon Mtei Armi Avst
    Cakm Kore Kthi Mani Phli Phlp Phlv Prti Samr Tavt Zmth Zsym Bamu Lisu Nkgb Sarb Bass Dupl Elba Gran
    Kpel Loma Mend Merc Narb Nbat Palm Sind Wara Afak Jurc Mroo Nshu Shrd Sora Takr Tang Wole Hluw Khoj
    Tirh Aghb Mahj Ahom Hatr Modi Mult Pauc Sidd Adlm Bhks Marc Newa Osge Hanb Jamo Zsye Gonm Soyo Zanb
    Dogr Gong Maka Medf Rohg Sogd Sogo Elym Hmnp Nand Wcho Chrs Diak Kits Yezi Cpmn Ougr Tnsa Toto Vith
    Kawi Nagm Aran Gara Gukh Krai Onao Sunu Todr Tutg"""


@register_op(
    "UnicodeScript", host=True, limit="A character that is newer than Unicode 16 may get its script's number."
)
def unicode_script(input: Static) -> np.ndarray:
    starts, numbers = _ranges()
    return np.asarray(numbers[starts.searchsorted(input, "right")])


@functools.cache
def _ranges() -> tuple[np.ndarray, np.ndarray]:
    """Where each range starts, and the scripts around those places. What is no code point has -1."""
    from fontTools.unicodedata import Scripts

    by_code = {code: number for number, code in enumerate(_CODES.split())}
    numbers = [by_code.get(code, by_code["Zzzz"]) for code in Scripts.VALUES]
    return np.array([*Scripts.RANGES, 0x110000], np.int32), np.array([-1, *numbers, -1], np.int32)
