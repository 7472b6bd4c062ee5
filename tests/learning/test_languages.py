"""The requests are model-written."""

import hardwon

# For each language: the request of a lesson, one that is like it, and some that are not.
REQUESTS = {
    "bn": [
        "এই অর্ডারের টাকা গ্রাহককে ফেরত দিন",
        "গ্রাহক অর্ডারের টাকা ফেরত চান",
        "আগামীকাল আবহাওয়া কেমন থাকবে?",
        "এই কবিতাটি ফরাসি ভাষায় অনুবাদ করে দিন",
        "আমার জন্য একটি ঘর বুক করুন",
    ],
    "hi": [
        "इस ऑर्डर का पैसा ग्राहक को वापस करें",
        "ग्राहक ऑर्डर का पैसा वापस चाहता है",
        "इस कविता का अनुवाद करें",
        "कल मौसम कैसा रहेगा",
    ],
    "zh": ["请帮我取消这张机票", "我想取消机票", "请帮我写一封邮件", "这个月的电费是多少", "请帮我查一下天气"],
    "ja": [
        "航空券の予約を取り消してください",
        "航空券の予約を取り消したい",
        "メールを書いてください",
        "今月の電気代はいくらですか",
    ],
    "ko": [
        "이 주문을 고객에게 환불해 주세요",
        "고객이 주문 환불을 원합니다",
        "이 시를 번역해 주세요",
        "내일 날씨가 어때요",
    ],
    "ru": ["Отмени мой билет на самолёт", "Хочу отменить билет на самолёт", "Напиши мне письмо", "Сколько стоит свет?"],
    "ar": [
        "أعد مبلغ هذا الطلب إلى العميل",
        "العميل يريد استرداد مبلغ الطلب",
        "كيف سيكون الطقس غدا",
        "ترجم هذه القصيدة إلى الفرنسية",
    ],
    "pl": [
        "Zwróć klientowi pieniądze za zamówienie",
        "Klient chce zwrotu za zamówienie",
        "Jaka będzie jutro pogoda?",
        "Przetłumacz ten wiersz",
    ],
}


async def test_a_lesson_goes_to_like_requests_and_no_others_in_any_language(project):
    given = {}
    async with await hardwon.connect() as client:
        for taught, *_ in REQUESTS.values():
            await client.memory.add(taught, request=taught)
        for language, (_, *asked) in REQUESTS.items():
            given[language] = [[x.lesson for x in (await client.memory.recall(text)).lessons] for text in asked]
    assert given == {language: [[taught]] + [[]] * len(unlike) for language, (taught, _, *unlike) in REQUESTS.items()}
