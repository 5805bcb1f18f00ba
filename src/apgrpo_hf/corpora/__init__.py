"""One reader a corpus, each giving the same records, and the protocols that split them."""

from apgrpo_hf.corpora import adresso, chat, folder, librispeech, sap, sjtu_pd, talcs, torgo, uaspeech
from apgrpo_hf.corpora.listings import datasets, kaldi, lhotse, nemo
from apgrpo_hf.corpora.records import Corpus

CORPORA: dict[str, Corpus] = {
    "folder": folder.CORPUS,
    "sjtu-pd": sjtu_pd.CORPUS,
    "torgo": torgo.CORPUS,
    "uaspeech": uaspeech.CORPUS,
    "adresso": adresso.CORPUS,
    "chat": chat.CORPUS,
    "sap": sap.CORPUS,
    "librispeech": librispeech.CORPUS,
    "talcs": talcs.CORPUS,
    "dataset": datasets.CORPUS,
    "nemo": nemo.CORPUS,
    "kaldi": kaldi.CORPUS,
    "lhotse": lhotse.CORPUS,
}
