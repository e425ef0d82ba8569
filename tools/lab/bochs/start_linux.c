/* A UEFI application that starts \kernel.efi with the command line in \append. */
#include <efi.h>
#include <efilib.h>

#define MAX_COMMAND_LINE 2048

EFI_STATUS efi_main(EFI_HANDLE self, EFI_SYSTEM_TABLE *system);

static CHAR16 command_line[MAX_COMMAND_LINE + 1];

static EFI_STATUS read_command_line(EFI_HANDLE device)
{
    EFI_FILE_HANDLE root = LibOpenRoot(device), file;
    CHAR8 text[MAX_COMMAND_LINE];
    UINTN length = sizeof text;
    EFI_STATUS status = root->Open(root, &file, L"append", EFI_FILE_MODE_READ, 0);

    if (!EFI_ERROR(status))
        status = file->Read(file, &length, text);
    for (UINTN i = 0; !EFI_ERROR(status) && i < length; i++)
        command_line[i] = text[i];
    return status;
}

static EFI_LOADED_IMAGE *image_of(EFI_HANDLE handle)
{
    void *image = NULL;

    BS->HandleProtocol(handle, &LoadedImageProtocol, &image);
    return image;
}

EFI_STATUS efi_main(EFI_HANDLE self, EFI_SYSTEM_TABLE *system)
{
    EFI_HANDLE kernel = NULL;

    InitializeLib(self, system);
    EFI_HANDLE device = image_of(self)->DeviceHandle;
    EFI_STATUS status = read_command_line(device);
    if (!EFI_ERROR(status))
        status =
            BS->LoadImage(FALSE, self, FileDevicePath(device, L"kernel.efi"), NULL, 0, &kernel);
    if (!EFI_ERROR(status)) {
        image_of(kernel)->LoadOptions = command_line;
        image_of(kernel)->LoadOptionsSize = (UINT32)StrSize(command_line);
        status = BS->StartImage(kernel, NULL, NULL);
    }
    Print(L"lab: cannot start the kernel: %r\n", status);
    return RT->ResetSystem(EfiResetCold, status, 0, NULL);
}
