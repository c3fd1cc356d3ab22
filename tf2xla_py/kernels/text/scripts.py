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
_COUNT = 0x110000
_VERSION = 16
"""Of Unicode, in TensorFlow's ICU. Later characters have no script there."""


@register_op("UnicodeScript", host=True)
def unicode_script(input: Static) -> np.ndarray:
    return np.asarray(_scripts()[np.where((input >= 0) & (input < _COUNT), input, _COUNT)], np.int32)


@functools.cache
def _scripts() -> np.ndarray:
    """The script of each code point, and then -1 for what is none."""
    from fontTools.unicodedata import Scripts
    from unicode_age.unicode_age_db import iter_spans

    by_code = {code: number for number, code in enumerate(_CODES.split())}
    numbers = np.array([by_code.get(code, by_code["Zzzz"]) for code in Scripts.VALUES], np.int16)
    latest = numbers.repeat(np.diff([*Scripts.RANGES, _COUNT]))
    scripts = np.full(_COUNT + 1, by_code["Zzzz"], np.int16)
    for first, last, version, _ in iter_spans():
        if version <= _VERSION:
            scripts[first : last + 1] = latest[first : last + 1]
    scripts[_COUNT] = -1
    return scripts
