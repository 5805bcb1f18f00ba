"""Made-up copies of the licensed corpora, laid out as they ship and with their known defects."""

import io
import zlib

import numpy as np
import soundfile
import tiny
import xlwt

TORGO_PROMPTS = [
    "yes",
    "The kettle is boiling.",
    "the",
    "garden",
    "window",
    "water",
    "up",
    "red",
    "open",
    "is",
]


def write(root, files):
    """A number stands for that many seconds of a sound of the file's own."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int | float):
            rate = 44_100 if "adrs" in name else 16_000
            samples = tiny.sound(zlib.crc32(name.encode()), content, rate)
            soundfile.write(root / name, np.stack([samples] * 2, axis=1) if "adrs" in name else samples, rate)
        else:
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def torgo(root):
    sessions = [
        "F/F01/Session1",
        "F/F03/Session1",
        "F/F04/Session1",
        "M/M01/Session2_3",
        "M/M03/Session2",
        "FC/FC01/Session1",
    ]
    files = {}
    for session in sessions:
        for number, prompt in enumerate(TORGO_PROMPTS, start=1):
            files[f"{session}/prompts/{number:04}.txt"] = prompt + "\r\n"
            files[f"{session}/wav_headMic/{number:04}.wav"] = 0.3
            if "M03" not in session:
                files[f"{session}/wav_arrayMic/{number:04}.wav"] = 0.35
    odd = [
        "[say Ah-P-Eee repeatedly]",
        "input/images/12.jpg",
        "xxx",
        "tear [as in tear up that paper]",
        "fee\x1b[D\x1b[C\r",
    ]
    for number, prompt in enumerate([*odd, "lonely", "empty", "frameless", None], start=1):
        files |= {f"F/F01/Session2/prompts/{number:04}.txt": prompt} if prompt else {}
        sound = {"empty": b"", "frameless": 0}.get(prompt, 0.3)
        files |= {} if prompt == "lonely" else {f"F/F01/Session2/wav_headMic/{number:04}.wav": sound}
    strays = {
        "F/F01/Notes/notes.txt": "x",
        "F/F01/Session1/pos/0001.pos": "x",
        "F/F01/Session1/phn_headMic/0001.PHN": "x",
    }
    return write(root, files | strays | {"F/F03/Session3/wav_headMic/0001.wav": 0.3})


def uaspeech_word(block, code):
    return {"C1": "COMMAND", "LX": "X-RAY", "D3": "THREE", "CW1": "THE"}.get(
        code
    ) or f"RARE{'ABC'[int(block[1]) - 1]}"


def uaspeech(root, *, old=False):
    """M05 is a speaker with no MLF, and F02's lacks an entry. Only the word list has those words."""
    files, prompts = {}, [(block, code) for block in ("B1", "B2", "B3") for code in ("C1", "LX", "D3", "UW1")]
    for speaker in ("F02", "M05", "CF02"):
        for version in (
            ["control/" * (speaker[0] == "C")] if old else ["original/", "normalized/", "noisereduce/"]
        ):
            for block, code in prompts:
                for microphone in ("M5", "M6"):
                    files[f"audio/{version}{speaker}/{speaker}_{block}_{code}_{microphone}.wav"] = 0.2
    for speaker in ("F02", "CF02"):
        entries = (
            f'"*/{speaker}_{b}_{c}_M2.lab"\n{uaspeech_word(b, c)}\n.\n'
            for b, c in prompts
            if (b, c) != ("B3", "UW1")
        )
        files[f"mlf/{speaker}/{speaker}_word.mlf"] = "#!MLF!#\n" + "".join(entries)
    files["mlf/M16/M16_aligned_phones.mlf"] = '#!MLF!#\n"*/M05_B1_C1_M5.lab"\nsil\n.\n'
    book, saved = xlwt.Workbook(), io.BytesIO()
    book.add_sheet("Speaker")
    sheet = book.add_sheet("Word_filename")
    for index, row in enumerate([("WORD", "FILE NAME"), ("Command", "C1"), ("rarec", "B3_UW1")]):
        for column, cell in enumerate(row):
            sheet.write(index, column, cell)
    book.save(saved)
    folder = "audio/M05" if old else "audio/noisereduce/M05"
    broken = {f"{folder}/M05_B1_D3_M5.wav": b"", f"{folder}/M05_B1_LX_M5.wav": b"RIFF\0\0\0\0WAVEbroken"}
    return write(root, files | broken | {"doc/speaker_wordlist.xls": saved.getvalue()})


SEGMENTATION = (
    '"","speaker","begin","end"\n"1","INV",0,600\n"2","PAR",500,1500\n"3","INV",1500,2000\n'
    '"4","PAR",2000,2900\n'
)


def adresso(root):
    files = {
        "diagnosis/train/adresso-train-mmse-scores.csv": '"","adressfname","mmse","dx"\n'
        '"1","adrso001",18,"ad"\n"2","adrso007",NA,"cn"\n'
    }
    people = [
        *(f"train/%s/ad/adrso00{n}" for n in range(1, 7)),
        "train/%s/cn/adrso007",
        "test-dist/%s/adrsdt1",
    ]
    for person in people:
        files[f"diagnosis/{person % 'audio'}.{'mp3' if person.endswith('2') else 'wav'}"] = 3
        files[f"diagnosis/{person % 'segmentation'}.csv"] = SEGMENTATION
    del files["diagnosis/train/segmentation/ad/adrso005.csv"]
    files["diagnosis/train/segmentation/ad/adrso006.csv"] = ",speaker,begin,end\n1,INV,0,900\n"
    files["diagnosis/train/segmentation/ad/adrso004.csv"] += '"5","PAR",9000,9900\n'
    files |= {
        "progression/train/audio/decline/adrsp003.wav": 3,
        "progression/train/segmentation/decline/adrsp003.csv": SEGMENTATION,
    }
    return write(root, files)


def chat(group="", code="PAR"):
    return (
        f"@UTF8\n@Begin\n@Languages:\teng\n@Participants:\t{code} Participant, INV Investigator\n"
        f"@ID:\teng|Pitt|{code}|70;|male|{group}||Participant|||\n@ID:\teng|Pitt|INV|||||Investigator|||\n"
        "*INV:\twhat do you see ? \x150_500\x15\n"
        f"*{code}:\t&-uh <I want> [/] I want the (.) &+fr jar [: tin] [* s:r] \x15500_900\x15\n"
        "\t&=laughs xxx fallin(g) ice+cream . \x151000_1500\x15\n"
        "%wor:\tI \x15500_600\x15 want \x15600_700\x15 .\n%mor:\tn|jar .\n"
        f"*{code}:\tthis has no time .\n%wor:\tthis \x151500_1600\x15 .\n"
        f"*{code}:\tit's a kʊki@u [: cookie] +... [+ exc] \x152000_2500\x15\n"
        f"*{code}:\txxx . \x152500_2900\x15\n@End\n"
    )


def adress(root):
    files = {"train/cc_meta_data.txt": "ID   ; age; gender ; mmse\nS001 ;  74;  male  ; NA\n"}
    files["train/cd_meta_data.txt"] = "ID   ; age; gender ; mmse\nS002 ;  66;  female ; 11\n"
    files["meta_data_test.txt"] = "ID   ;age;gender;Label ;mmse\nS160 ; 63;1;1;22\n"
    for person in (
        "train/%s/cc/S001",
        "train/%s/cd/S002",
        "train/%s/cd/S003",
        "train/%s/cd/S004",
        "test/%s/S160",
    ):
        files[f"{person % 'Full_wave_enhanced_audio'}.wav"] = 3
        files[f"{person % 'Transcription'}.cha"] = chat(code="PAR0" if "S003" in person else "PAR")
    return write(
        root,
        files
        | {"train/Normalised_audio-chunks/cc/S001-7-0-900.wav": 1, "train/Transcription/cd/S099.cha": chat()},
    )


def pitt(root):
    files = {}
    for visit in ("001-0", "001-2", "002-0", "003-0", "004-1"):
        for task in ("cookie", "fluency"):
            files[f"media/Dementia/{task}/{visit}.mp3"] = 3
            files[f"Pitt/Dementia/{task}/{visit}.cha"] = chat("ProbableAD").replace("jar", task)
    return write(root, files)
