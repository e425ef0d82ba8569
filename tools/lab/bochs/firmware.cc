/*
 * OVMF spends two thirds of its boot unpacking itself. This does that natively, in place of the
 * call to its EXTRACT_GUIDED_SECTION_DECODE_HANDLER. Firmware that is not recognised just runs.
 */
#include "adapter.h"

#include <algorithm>
#include <lzma.h>
#include <memory/memory-bochs.h>
#include <vector>

#define FLASH_START    UINT64_C(0xffc00000)
#define FLASH_END      UINT64_C(0x100000000)
#define SECTION_GUIDED 2
#define MAX_UNPACKED   (32 << 20)

namespace
{

/* EFI_GUID_DEFINED_SECTION, of the UEFI Platform Initialization specification. */
struct section {
    uint32_t size : 24, type : 8;
    uint8_t guid[16];
    uint16_t data_offset, attributes;
};

const uint8_t lzma_guid[16] = {0x98, 0x58, 0x4e, 0xee, 0x14, 0x39, 0x59, 0x42,
                               0x9d, 0x6e, 0xdc, 0x7b, 0xd7, 0x94, 0x03, 0xcf};

bool unpacked;

/* Empty if the data is damaged. */
std::vector<uint8_t> inflate(const std::vector<uint8_t> &packed)
{
    std::vector<uint8_t> plain(MAX_UNPACKED);
    lzma_stream stream = LZMA_STREAM_INIT;
    bool ready = lzma_alone_decoder(&stream, UINT64_MAX) == LZMA_OK;

    stream.next_in = packed.data();
    stream.avail_in = packed.size();
    stream.next_out = plain.data();
    stream.avail_out = plain.size();
    plain.resize(ready && lzma_code(&stream, LZMA_FINISH) == LZMA_STREAM_END ? stream.total_out
                                                                             : 0);
    lzma_end(&stream);
    return plain;
}

/* This early, OVMF maps memory one to one. */
struct call_handler : BX_CPU_C {
    void read(uint64_t address, void *out, size_t size)
    {
        for (size_t i = 0; i < size; i++)
            static_cast<uint8_t *>(out)[i] = system_read_byte(address + i);
    }

    /* The handler's arguments: section, address of the output pointer, scratch buffer, status. */
    bool unpack()
    {
        uint64_t input = get_reg64(BX_64BIT_REG_RCX);
        struct section header;

        /* The call that only asks for sizes has a stack address where the scratch pages are. */
        if (input < FLASH_START || input > FLASH_END - sizeof header ||
            get_reg64(BX_64BIT_REG_R8) % PAGE_BYTES)
            return false;
        read(input, &header, sizeof header);
        if (header.type != SECTION_GUIDED ||
            memcmp(header.guid, lzma_guid, sizeof lzma_guid) != 0 ||
            header.data_offset >= header.size)
            return false;
        std::vector<uint8_t> packed(header.size - header.data_offset);
        read(input + header.data_offset, packed.data(), packed.size());
        return deliver(inflate(packed), system_read_qword(get_reg64(BX_64BIT_REG_RDX)));
    }

    bool deliver(std::vector<uint8_t> plain, uint64_t output)
    {
        if (plain.empty() || output % PAGE_BYTES)
            return false;
        for (size_t done = 0; done < plain.size(); done += PAGE_BYTES)
            BX_MEM(0)->dmaWritePhysicalPage(
                output + done, std::min<size_t>(plain.size() - done, PAGE_BYTES), &plain[done]);
        system_write_dword(get_reg64(BX_64BIT_REG_R9), 0);
        set_reg64(BX_64BIT_REG_RAX, 0);
        return true;
    }

    void BX_CPP_AttrRegparmN(1) execute(bxInstruction_c *instruction)
    {
        if (!unpacked && unpack())
            unpacked = true;
        else
            CALL_EqR(instruction);
    }
};

} // namespace

void firmware_watch_call(bxInstruction_c *instruction)
{
    const BxExecutePtr_tR ours = static_cast<BxExecutePtr_tR>(&call_handler::execute);

    /* Only code in the flash is OVMF's first phase. A call through memory loads, then calls. */
    if (unpacked || vcpus[0]->cpu->pAddrFetchPage < FLASH_START)
        return;
    if (instruction->execute1 == &BX_CPU_C::CALL_EqR)
        instruction->execute1 = ours;
    else if (instruction->handlers.execute2 == &BX_CPU_C::CALL_EqR)
        instruction->handlers.execute2 = ours;
}
