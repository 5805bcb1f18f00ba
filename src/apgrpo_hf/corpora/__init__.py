"""One reader a corpus, each giving the same records, and the protocols that split them."""

from apgrpo_hf.corpora import folder, sjtu_pd
from apgrpo_hf.corpora.records import Corpus

CORPORA: dict[str, Corpus] = {"folder": folder.CORPUS, "sjtu-pd": sjtu_pd.CORPUS}
