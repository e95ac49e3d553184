"""This package describes Qualcomm's chips: their options, arithmetic and known problems."""
