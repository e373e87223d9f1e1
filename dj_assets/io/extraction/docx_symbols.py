"""Translates the font Symbol, in which Word documents often have Greek letters and signs, to Unicode."""

PRIVATE_USE_START = 0xF000
"""Word stores a character of a symbol font either as its code in the font, or as that plus this."""
CHARACTERS_BY_FIRST_CODE = {
    0x20: " !∀#∃%&∋()∗+,−./0123456789:;<=>?",
    0x40: "≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_",
    0x60: "‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼",
    0xA1: "ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵",
    0xC0: "ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓",
    0xE0: "◊⟨®©™∑",
    0xF1: "⟩∫",
}
SYMBOL_TO_UNICODE = {
    offset + code: character
    for first_code, characters in CHARACTERS_BY_FIRST_CODE.items()
    for code, character in enumerate(characters, first_code)
    for offset in (0, PRIVATE_USE_START)
}
"""A table for `str.translate`."""
