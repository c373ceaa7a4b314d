"""Stop words, small-talk words, and irregular forms that a stemmer cannot reduce to one stem."""

_STOP_WORDS = """
a about after again all also am an and any are aren as at be because been before being both but by can cannot could
couldn did didn do does doesn doing don down during each either else ever few for from had hadn has hasn have haven
having he her here hers herself him himself his how i if in into is isn it its itself just many me might more most
much must my myself no nor not now of off on once only or other our ours ourselves out over own same shall she should
shouldn so some such than that the their theirs them themselves then there these they this those through to too under
until up us very was wasn we were weren what when where whether which while who whom whose why will with would wouldn
you your yours yourself
hello hey hi bye goodbye ok okay please thank thanks yeah yep yes nope sure lol
а без бы был была были было быть в вам вас ваш ваша ваше ваши ведь во вот все вы где да для до его ее ей ему
если есть еще же за зачем здесь и из или им их к как какая какие каким каких какого какое какой каком какую кем
когда кого кому который кто куда ли меня мне мной мое моего моей моем моему мои моих мой мою моя мы на над нам
нас наш наша наше нашего нашей нашем наши не него нее ней нет ни них но ну о об он она они оно от откуда по под
почему при про с свой сколько со так там твое твои твой твоя тебе тебя тем то того тоже только том тот тут ты у уже
чего чем что чтобы эта эти это этого этой этом этот эту я
ага привет здравствуй здравствуйте ладно ок пока пожалуйста спасибо
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())

UNSPACED_STOP_WORDS = (
    "为什么|怎么样|什么|怎么|哪里|哪儿|哪个|多少|我们|你们|他们|这个|那个|你好|您好|谢谢|再见|好的|请问|在吗"
    "|[的了吗呢吧啊我你您他她它是在哪]"
)

# These are searchable, but a message that contains nothing else is small talk.
SMALL_TALK_WORDS = """
good morning afternoon evening night day nice great cool awesome fine perfect excellent wonderful well right alright
got going go see later soon tomorrow today new lot done sounds looks sorry welcome cheers wow haha things
добрый доброе доброй утро день вечер ночи спокойной дела жизнь нового хорошо отлично супер класс круто понятно ясно
понял поняла большое огромное благодарю свидания завтра сегодня встречи извини прости настроение поживаешь молодец
早上好 早安 晚上好 晚安 下午好 最近 今天 明天见 好 很好 太好 不错 明白 知道 辛苦 非常感谢 多谢 没问题 哈哈 嗯
"""

_FORMS = """
become became|begin began begun|break broke broken|bring brought|build built|buy bought|catch caught|child children
choose chose chosen|come came|draw drew drawn|drink drank drunk|drive drove driven|eat ate eaten|fall fell fallen
feed fed|feel felt|fight fought|find found|fly flew flown|foot feet|forget forgot forgotten|freeze froze frozen
get got gotten|give gave given|go went gone goes|grow grew grown|hang hung|hear heard|hide hid hidden|hold held
keep kept|knife knives|know knew known|lead led|learn learnt|lend lent|lose lost|make made|man men|mean meant|meet met
mouse mice|pay paid|person people|ride rode ridden|run ran|say said|see saw seen|seek sought|sell sold|send sent
shelf shelves|shoot shot|show shown|sing sang sung|sit sat|sleep slept|speak spoke spoken|spend spent|stand stood
steal stole stolen|swim swam swum|take took taken|teach taught|tell told|think thought|throw threw thrown|tooth teeth
understand understood|wake woke woken|wear wore worn|wife wives|win won|woman women|write wrote written
время времени временем|день дня дню днем дне дни дней|дочь дочери дочерью|друг друзья друзей друзьям друзьями
жить живу живешь живет живем живете живут жил жила жили|звать зовут|имя имени именем имена|мать матери матерью
отец отца отцу отцом отце|ребенок дети детей детям детьми детях|человек люди людей людям людьми
"""
IRREGULAR_FORMS = {
    form: base for base, *forms in map(str.split, _FORMS.strip().replace("\n", "|").split("|")) for form in forms
}
