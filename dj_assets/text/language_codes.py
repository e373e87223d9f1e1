"""The languages that language identification knows, by their ISO 639 codes, and which are varieties of one another."""

from collections.abc import Collection

CODES = (
    "ace af am an ar ary arz as az ba bcl be bg bn br bs ca crh cs cy da de dz el en eo es et eu ext fa fi fo fr fuv "
    "fy ga gcf gcr gd gl gom grc gu gug guw ha hbo he hi hr ht hu hy id ig is it ja jv ka kab kik kk km kn ko ku ky "
    "la lb lg lij ln lo lt ltg lv mg mk ml mn mr ms mt my ne nl nn no nso oc om or pa pcm pl ps pt qu ro ru rw sa sdh "
    "se si sk sl sn so sq sr st sv sw ta te tg th tk tl tr tt ug uk ur uz uzs vec vi vo wa wuu xh yo yue zh zu zxx "
)
"""The languages that the model knows. They are listed here so that checking a recipe need not load the model, which is
slow."""
MORE_FASTTEXT_CODES = (
    "als ast av azb bar bh bo bpy bxr cbk ce ceb ckb co cv diq dsb dty dv eml frr gn gv hif hsb ia ie ilo io jbo krc "
    "kv kw lez li lmo lrc mai mhr min mrj mwl myv mzn nah nap nds new os pam pfl pms pnb rm rue sah sc scn sco sd sh "
    "su tyv vep vls war xal xmf yi "
)
"""The languages that fastText's published model knows besides."""

VARIETIES_OF_STANDARD = {
    "ar": ("ary", "arz"),
    "de": ("lb",),
    "en": ("pcm",),
    "es": ("an", "ext"),
    "id": ("ms",),
    "it": ("lij", "vec"),
    "lv": ("ltg",),
}
"""Each widely written language, with the close relatives that the model takes it for."""
EQUAL_VARIETIES = ("bs", "hr", "sr")
"""Bosnian, Croatian and Serbian, which the model can hardly tell apart in the Latin script."""
CHINESE = ("zh", "wuu", "yue")
"""Mandarin, Wu and Cantonese."""


def wanted_varieties(codes: Collection[str]) -> list[str]:
    """Return those of the codes that are not to be counted as another language, for a user who asks for them all."""
    wanted = set(EQUAL_VARIETIES)
    for standard, varieties in VARIETIES_OF_STANDARD.items():
        if standard not in codes:
            wanted.update(varieties)
    return sorted(wanted.intersection(codes))
