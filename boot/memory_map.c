#include "boot/firmware.h"

#include "drivers/acpi.h"

/* Room for the map to grow in, since we may not allocate once we have tried to leave. */
#define SPARE_DESCRIPTORS 64
#define LEAVE_TRIES       4

struct map {
    uint8_t *bytes;
    UINTN capacity, size, key;
    UINTN stride; /* not the size of the structure */
};

static bool map_read(const struct firmware *firmware, struct map *map)
{
    UINT32 version;

    map->size = map->capacity;
    return !firmware->services->GetMemoryMap(&map->size, (EFI_MEMORY_DESCRIPTOR *)map->bytes,
                                             &map->key, &map->stride, &version);
}

static bool map_allocate(const struct firmware *firmware, struct map *map)
{
    *map = (struct map){.stride = sizeof(EFI_MEMORY_DESCRIPTOR)};
    map_read(firmware, map); /* fails, and gives the size */
    map->capacity = map->size + SPARE_DESCRIPTORS * map->stride;
    return !firmware->services->AllocatePool(EfiLoaderData, map->capacity, (void **)&map->bytes);
}

/* False for anything but ordinary write-back RAM that we may use. */
static bool descriptor_use(const EFI_MEMORY_DESCRIPTOR *descriptor, enum ram_use *use)
{
    switch (descriptor->Type) {
    case EfiConventionalMemory:
        *use = RAM_FREE;
        break;
    case EfiBootServicesCode:
    case EfiBootServicesData:
        *use = RAM_FIRMWARE;
        break;
    case EfiLoaderCode:
    case EfiLoaderData:
        *use = RAM_OURS;
        return true;
    default:
        return false;
    }
    return descriptor->Attribute & EFI_MEMORY_WB && !(descriptor->Attribute & EFI_MEMORY_RUNTIME);
}

static void insert_range(struct machine *machine, struct ram_range added)
{
    unsigned at = machine->ram_count++;

    for (; at && machine->ram[at - 1].range.start > added.range.start; at--)
        machine->ram[at] = machine->ram[at - 1];
    machine->ram[at] = added;
}

static void map_list(const struct map *map, struct machine *machine)
{
    machine->ram_count = 0;
    for (UINTN at = 0; at < map->size; at += map->stride) {
        const EFI_MEMORY_DESCRIPTOR *descriptor = (const void *)(map->bytes + at);
        hpa_t start = GREATER(descriptor->PhysicalStart, MIB);
        hpa_t end = descriptor->PhysicalStart + descriptor->NumberOfPages * PAGE_BYTES;
        struct ram_range part;

        if (!descriptor_use(descriptor, &part.use))
            continue;
        for (; start < end && machine->ram_count < MAX_RAM_RANGES; start = part.range.end) {
            part.range = acpi_memory_node(start, end);
            insert_range(machine, part);
        }
    }
}

bool firmware_leave(const struct firmware *firmware, struct machine *machine)
{
    struct map map;

    if (!map_allocate(firmware, &map))
        return false;
    /* Drivers that shut down change the map, and then the firmware refuses our key. */
    for (unsigned i = 0; i < LEAVE_TRIES && map_read(firmware, &map); i++) {
        if (!firmware->services->ExitBootServices(firmware->image, map.key)) {
            __asm__ volatile("cli");
            map_list(&map, machine);
            return true;
        }
    }
    return false;
}
