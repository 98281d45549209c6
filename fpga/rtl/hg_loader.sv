// Reads each tile into a free bank of the operand buffers. It asks only for what has room, so it never stalls the bus.
module hg_loader (
    input logic clk,
    input logic reset,
    input logic start,
    input core_pkg::job_t job,
    input core_pkg::format_t format,

    output logic arvalid,
    input logic arready,
    output logic [63:0] araddr,
    output logic [7:0] arlen,
    input logic rvalid,
    input logic [core_pkg::BEAT_BITS-1:0] rdata,

    input logic can_claim,
    output logic claim,
    output logic fill,
    output core_pkg::tile_t tile,

    output logic [3:0] write,  // a bit for each part of the tile
    output logic [7:0] write_beat,
    output logic [core_pkg::BEAT_BITS-1:0] write_data
);
    localparam logic [1:0] ACTIVATIONS = 0, ACTIVATION_SCALES = 1, WEIGHTS = 2, WEIGHT_SCALES = 3;
    typedef enum logic [2:0] {
        IDLE, WALKING, CLAIMING, ASKING_ACTIVATIONS, ASKING_SCALES, ASKING_WEIGHTS, RECEIVING
    } state_t;
    state_t state;

    logic [57:0] activations, activation_scales, weights;
    logic [7:0] weight_beats;
    hg_walker walker (
        .clk, .start, .step(fill), .job, .format, .tile, .activations, .activation_scales, .weights, .weight_beats
    );

    // Beats less one, as AXI counts them.
    wire [7:0] activation_length = format.is_wide ? {tile.last_row, 1'b1} : 8'(tile.last_row);
    wire [7:0] scale_length = 8'(tile.last_row) >> 3;
    wire [7:0] weight_length = weight_beats - 1'b1;

    logic can_ask;
    wire asks = can_ask && (state == ASKING_ACTIVATIONS || state == ASKING_SCALES || state == ASKING_WEIGHTS);
    wire [7:0] length = state == ASKING_ACTIVATIONS ? activation_length
        : state == ASKING_SCALES ? scale_length : format.has_scales ? weight_beats + 1'b1 : weight_length;
    hg_bursts bursts (
        .clk, .reset, .is_idle(can_ask), .start(asks), .length(9'(length)),
        .first_beat(state == ASKING_ACTIVATIONS ? activations : state == ASKING_SCALES ? activation_scales : weights),
        .valid(arvalid), .ready(arready), .address(araddr), .burst_length(arlen)
    );

    assign claim = state == CLAIMING && can_claim;
    always_ff @(posedge clk) begin
        case (state)
            IDLE: if (start) state <= WALKING;
            WALKING: state <= CLAIMING;
            CLAIMING: if (claim) state <= ASKING_ACTIVATIONS;
            ASKING_ACTIVATIONS: if (asks) state <= format.has_scales ? ASKING_SCALES : ASKING_WEIGHTS;
            ASKING_SCALES: if (asks) state <= ASKING_WEIGHTS;
            ASKING_WEIGHTS: if (asks) state <= RECEIVING;
            default: if (fill) state <= tile.ends_run ? IDLE : WALKING;
        endcase
        if (reset) state <= IDLE;
    end

    // Beats come in the order in which they were asked for.
    logic [1:0] part;
    logic [7:0] beat;
    wire ends_part = beat == (part == ACTIVATIONS ? activation_length
        : part == ACTIVATION_SCALES ? scale_length : part == WEIGHTS ? weight_length : 8'd1);

    always_ff @(posedge clk) begin
        write <= 4'(rvalid) << part;
        write_beat <= beat;
        write_data <= rdata;
        fill <= rvalid && ends_part && part == (format.has_scales ? WEIGHT_SCALES : WEIGHTS);
        if (rvalid) beat <= ends_part ? '0 : beat + 1'b1;
        if (rvalid && ends_part) part <= part + (format.has_scales ? 2'd1 : 2'd2);
        if (reset) {fill, part, beat} <= '0;
    end
endmodule
