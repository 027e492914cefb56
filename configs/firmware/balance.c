/* Balances the cart-pole of cartpole.toml. On a microcontroller, keep `on_byte` and give it your UART's bytes.
 *
 *   rtsim header cartpole.toml -o cartpole.h
 *   gcc -O2 -o balance balance.c
 *   ./balance /tmp/cartpole &
 *   rtsim run cartpole.toml --set device.cartpole.port=pty:/tmp/cartpole
 *
 * Start it before the rig, since the pole starts to fall at once.
 */
#define _DEFAULT_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#include "cartpole.h"

/* Returns the length of the frame to send, or 0. The gains come from LQR on the upright pole. */
static size_t on_byte(uint8_t byte, uint8_t *frame) {
    static cartpole_from_device_parser parser;
    static cartpole_to_device command;
    cartpole_from_device state;

    if (!cartpole_decode_from_device(&parser, byte, &state)) return 0;
    command.sequence++;
    command.force = 20.0f * state.position + 17.9f * state.velocity
                  + 87.9f * state.angle + 17.4f * state.angular_velocity;
    return cartpole_encode_to_device(&command, frame);
}

int main(int argc, char **argv) {
    uint8_t received[256], frame[CARTPOLE_TO_DEVICE_MAX_BYTES];
    struct termios settings;
    ssize_t count;
    int port;

    if (argc != 2) {
        fprintf(stderr, "Usage: %s PORT\n", argv[0]);
        return 2;
    }
    fprintf(stderr, "Waiting for %s\n", argv[1]);
    while ((port = open(argv[1], O_RDWR | O_NOCTTY)) < 0) usleep(5000);
    if (tcgetattr(port, &settings) == 0) {
        cfmakeraw(&settings);
        tcsetattr(port, TCSANOW, &settings);
    }
    while ((count = read(port, received, sizeof received)) > 0) {
        for (ssize_t k = 0; k < count; k++) {
            size_t size = on_byte(received[k], frame);
            if (size && write(port, frame, size) < 0) return 0;
        }
    }
    return 0;
}
