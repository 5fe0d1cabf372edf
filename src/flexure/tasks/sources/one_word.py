"""Questions with a one-word answer, from tables that a language model wrote for Flexure."""

from collections.abc import Iterator

from flexure.tasks.table import Row

# Each entry is SUBJECT=ANSWER, with other accepted spellings after slashes.
TABLES = {
    "What is the capital of {}?": """
        France=Paris; Spain=Madrid; Portugal=Lisbon/Lisboa; Germany=Berlin; Austria=Vienna/Wien;
        Hungary=Budapest; Poland=Warsaw; Greece=Athens; Sweden=Stockholm; Finland=Helsinki;
        Denmark=Copenhagen; Ireland=Dublin; Iceland=Reykjavik/Reykjavík; Romania=Bucharest;
        Bulgaria=Sofia; Croatia=Zagreb; Serbia=Belgrade; Slovenia=Ljubljana; Slovakia=Bratislava;
        Estonia=Tallinn; Latvia=Riga; Lithuania=Vilnius; Albania=Tirana; Japan=Tokyo;
        South Korea=Seoul; Thailand=Bangkok; Nepal=Kathmandu; Pakistan=Islamabad; Iraq=Baghdad;
        Jordan=Amman; Lebanon=Beirut; Qatar=Doha; Oman=Muscat; Uzbekistan=Tashkent; Ghana=Accra;
        Senegal=Dakar; Nigeria=Abuja; Morocco=Rabat; Uganda=Kampala; Rwanda=Kigali; Zambia=Lusaka;
        Namibia=Windhoek; Canada=Ottawa; Cuba=Havana; Peru=Lima; Ecuador=Quito;
        Uruguay=Montevideo; Venezuela=Caracas; Australia=Canberra; New Zealand=Wellington""",
    "Which chemical element has the symbol {}?": """
        H=hydrogen; He=helium; Li=lithium; Be=beryllium; B=boron; C=carbon; N=nitrogen; O=oxygen;
        F=fluorine; Ne=neon; Na=sodium; Mg=magnesium; Al=aluminium/aluminum; Si=silicon;
        P=phosphorus; S=sulfur/sulphur; Cl=chlorine; Ar=argon; K=potassium; Ca=calcium;
        Ti=titanium; Cr=chromium; Mn=manganese; Fe=iron; Co=cobalt; Ni=nickel; Cu=copper; Zn=zinc;
        Br=bromine; Kr=krypton; Ag=silver; Sn=tin; Sb=antimony; Xe=xenon; W=tungsten/wolfram;
        Pt=platinum; Au=gold; Hg=mercury; Pb=lead; U=uranium""",
    "What is the surname of the author of {}?": """
        Hamlet=Shakespeare; Pride and Prejudice=Austen; Oliver Twist=Dickens; Moby-Dick=Melville;
        War and Peace=Tolstoy/Tolstoi; Don Quixote=Cervantes; Les Misérables=Hugo;
        Madame Bovary=Flaubert; Frankenstein=Shelley; Dracula=Stoker; The Hobbit=Tolkien;
        Animal Farm=Orwell/Blair; Brave New World=Huxley; The Great Gatsby=Fitzgerald;
        The Grapes of Wrath=Steinbeck; The Old Man and the Sea=Hemingway; Paradise Lost=Milton;
        Mrs Dalloway=Woolf; Treasure Island=Stevenson; Robinson Crusoe=Defoe;
        Things Fall Apart=Achebe; The Canterbury Tales=Chaucer; On the Origin of Species=Darwin;
        The Picture of Dorian Gray=Wilde; Finnegans Wake=Joyce""",
    "What is the simple past tense of the English verb 'to {}'?": """
        go=went; eat=ate; buy=bought; bring=brought; catch=caught; teach=taught; think=thought;
        write=wrote; speak=spoke; swim=swam; drive=drove; choose=chose; freeze=froze; steal=stole;
        throw=threw; grow=grew; draw=drew; sleep=slept; sell=sold; build=built; fight=fought;
        forget=forgot; hide=hid; ride=rode; seek=sought""",
    "What is the English word for the {}?": """
        French 'chien'=dog; French 'pomme'=apple; French 'lundi'=Monday; French 'neige'=snow;
        French 'fromage'=cheese; French 'hiver'=winter; French 'oiseau'=bird; French 'lait'=milk;
        Spanish 'agua'=water; Spanish 'caballo'=horse; Spanish 'jueves'=Thursday;
        Spanish 'huevo'=egg; Spanish 'lluvia'=rain; Spanish 'enero'=January; Spanish 'azul'=blue;
        German 'Baum'=tree; German 'Fenster'=window; German 'gelb'=yellow; German 'Brot'=bread;
        German 'Mittwoch'=Wednesday""",
    "In which country is {}?": """
        Machu Picchu=Peru; Angkor Wat=Cambodia; the Great Pyramid of Giza=Egypt;
        Mount Fuji=Japan; Mount Kilimanjaro=Tanzania; the Colosseum=Italy; the Alhambra=Spain;
        Chichén Itzá=Mexico/México; Uluru=Australia; the ancient city of Petra=Jordan;
        the Parthenon of Athens=Greece; the Terracotta Army=China; Borobudur=Indonesia;
        Neuschwanstein Castle=Germany; the Palace of Versailles=France; Timbuktu=Mali;
        Persepolis=Iran; the city of Marrakesh=Morocco; Lake Balaton=Hungary; Agra Fort=India""",
}


def one_word_questions() -> Iterator[Row]:
    for question, table in TABLES.items():
        for entry in table.split(";"):
            subject, answers = entry.strip().split("=")
            yield {
                "question": f"{question.format(subject)} Answer in one word.",
                "answer": answers.split("/"),
                "kind": "text",
            }
