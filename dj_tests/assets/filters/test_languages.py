"""Ordinary prose is kept, whatever its language. The short texts here were written for these tests."""

import pytest

from dj_assets.filters import RULES
from dj_assets.text.stop_word_lists import ENGLISH, OTHER_LANGUAGES
from dj_tests.pages import paragraphs, real_pages

MANDARIN = [
    "石门站位于安平县西部，建于1962年，距离安平站二十八公里，现为五等站，隶属华东铁路局管辖。",
    "红尾溪鳅为鳅科溪鳅属一种小型鱼类，分布于珠江上游，体长可达九厘米，栖息于山区溪流。",
    "這座城市的圖書館每天早上九點開放，市民可以憑證件借閱圖書。",
]
CANTONESE = "我哋今日去咗公園行下，天氣好好，佢話唔想返屋企，所以我哋喺嗰度食咗啲嘢先走。"
WU = "阿拉今朝到公园里向去白相，天气交关好，伊拉个小囡勿想回去，搿个辰光已经蛮晏哉。"
INDONESIAN = (
    "Setiap orang berhak atas pendidikan yang baik, dan semua anak harus belajar membaca dan menulis di sekolah."
)
MALAY = "Kerajaan berkata bahawa projek itu ditangguhkan kerana kos, manakala syarikat itu mahu ia diteruskan."
CROATIAN = "Stari mlin stoji na obali rijeke više od dvjesto godina i još uvijek melje žito za ljude iz okolnih sela."
SERBIAN = "Стари млин стоји на обали реке више од двеста година и још увек меље жито за људе из околних села."
TEXTS = [*MANDARIN, CANTONESE, WU, INDONESIAN, MALAY, CROATIAN, SERBIAN]

PROSE = {
    "de": "Die alte Mühle steht seit zweihundert Jahren an dem Fluss und mahlt noch das Korn für die Leute. ",
    "es": "El viejo molino está junto al río desde hace dos siglos y todavía muele el grano para los vecinos. ",
    "ru": "Мельница, построенная давно, стоит на берегу, мелет зерно, кормит соседей и, говорят, простоит ещё век. ",
    "ar": "تقف الطاحونة القديمة على ضفة النهر منذ أكثر من مئتي عام وما زالت تطحن القمح في الأعياد لأهل القرى. ",
    "hi": "पुरानी चक्की दो सौ वर्षों से नदी के किनारे खड़ी है और त्योहारों पर आसपास के गाँवों का अनाज पीसती है। ",
    "ko": "이 방앗간은 이백 년 넘게 강가에 서 있다. 지금도 그 안에서 마을 사람들을 위해 곡식을 빻을 수 있다. ",
}


def test_each_variety_is_kept_for_whoever_asks_for_it(project):
    def keep(*codes):
        return project.sift(TEXTS, {"language_id_score": {"lang": list(codes)}})

    assert keep("zh") == MANDARIN
    assert keep("yue") == [CANTONESE]
    assert keep("wuu") == [WU]
    assert keep("id") == [INDONESIAN]
    assert keep("ms") == [MALAY]
    assert keep("id", "ms") == [INDONESIAN, MALAY]
    assert keep("hr") == [CROATIAN]
    assert keep() == TEXTS


def test_another_standard_language_reuses_the_stored_signals(project, monkeypatch):
    project.sift(TEXTS, {"language_id_score": {"lang": "zh"}})
    monkeypatch.setattr(RULES["language_id_score"], "signals", None)
    assert project.sift(TEXTS, {"language_id_score": {"lang": "id"}}) == [INDONESIAN]


@pytest.mark.parametrize("language", ["zh", "en", "ru", "th"])
def test_a_language_keeps_98_percent_of_its_paragraphs_and_no_others(project, real_data, language):
    own = paragraphs(real_data, language)
    others = [text for other in {"zh", "en", "ru", "th"} - {language} for text in paragraphs(real_data, other)[:20]]
    kept = project.sift(own + others, {"language_id_score": {"lang": language}})
    assert set(kept) <= set(own)
    assert len(kept) >= 0.98 * len(own)


def test_gopher_keeps_prose_of_any_language_and_drops_its_keywords(project):
    prose = [sentence * 5 for sentence in PROSE.values()]
    keywords = ["Mühle Fluss Korn Dorf billig kaufen " * 10, "мельница река зерно купить дёшево " * 12]
    names = "Rio de la Plata cheap flights " + "hotels tickets holidays beaches resorts tours " * 12
    assert project.sift([*prose, *keywords, names], "gopher_quality") == prose
    assert [signal for _, signal, _ in project.drops()] == ["stop_words"] * 3


def test_given_stop_words_are_the_only_ones(project):
    texts = [PROSE["de"] * 5, PROSE["es"] * 5, "The keeper of the mill went to town with a cart. " * 6]
    assert project.sift(texts, {"gopher_quality": {"stop_words": ["und", "das"]}}) == texts[:1]
    assert project.sift(texts, {"gopher_quality": {"stop_words": list(ENGLISH)}}) == texts[2:]


def test_other_languages_change_no_verdict_on_english_pages(project, real_data):
    pages = real_pages()[:3300:3] + paragraphs(real_data, "en")
    kept = project.sift(pages, "gopher_quality")
    assert kept == project.sift(pages, {"gopher_quality": {"stop_words": list(ENGLISH)}})
    assert len(kept) < len(pages)


@pytest.mark.parametrize("language", ["ru", "zh", "th"])
def test_gopher_keeps_nine_in_ten_paragraphs(project, real_data, language):
    found = paragraphs(real_data, language)
    assert len(project.sift(found, "gopher_quality")) >= 0.9 * len(found)


def test_fineweb_lets_a_thai_line_end_in_a_number_or_a_bracket(project):
    thai = ["โรงสีเก่าแห่งนี้ตั้งอยู่ริมแม่น้ำมาตั้งแต่ปี 1820", "โรงสีเก่าแห่งนี้ตั้งอยู่ริมแม่น้ำ (ใกล้หมู่บ้าน) "]
    assert project.sift([*thai, "The old mill has stood by the river since 1820"], "fineweb_quality") == thai


def test_no_other_list_has_a_common_english_word():
    common = {*ENGLISH, "a", "an", "as", "at", "by", "do", "for", "he", "in", "is", "it", "me", "no", "on", "so", "was"}
    assert [word for words in OTHER_LANGUAGES.values() for word in words.split() if word in common] == []
