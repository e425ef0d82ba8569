; What shim wants to know before it starts an image: the format's version, then our generation,
; which a release that mends a way around Secure Boot raises.
section .sbat progbits alloc noexec nowrite
    db "sbat,1,SBAT Version,sbat,1,https://github.com/rhboot/shim/blob/main/SBAT.md", 10
    db "tallyvisor,1,Tallyvisor,tallyvisor,1,docs/hardware.md", 10
